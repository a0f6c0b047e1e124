// A sequence of tokens, with its cache and its chat.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "generation.hpp"
#include "options.hpp"
#include "snapshot.hpp"
#include "verdict.hpp"

namespace inlay {

/// A sequence of tokens, with its KV cache and chat transcript. It runs one job at a time, and a second fails with
/// ErrorCode::busy. The const functions work during a job too, and see its last committed token.
class Session : public Handle<il_session> {
public:
    Session() = default;
    /// Takes over a handle that a C function gave you. Only decode_embeds() needs the model's `hidden_size`.
    explicit Session(il_session raw, std::size_t hidden_size = 0) noexcept : Handle(raw), hidden_size_(hidden_size) {}

    /// Adds a message to the transcript, and starts the answer. `role` is usually "user". A "system" message sets the
    /// persona, or later tells it what has happened: set the option `reply` to false, and the job needn't be kept.
    Result<Generation> say(std::string_view role, std::string_view text, const GenerateOptions &options = {}) {
        detail::Call call;
        return call.make<Generation>(il_say, raw(), call.c_text(role, "role"), text.data(), text.size(),
                                     call.options(options));
    }

    /// Replaces the transcript with `[{"role": "user", "content": "Hello"}, ...]`, and starts the answer.
    Result<Generation> chat(std::string_view messages_json, const GenerateOptions &options = {}) {
        detail::Call call;
        return call.make<Generation>(il_chat, raw(), messages_json.data(), messages_json.size(), call.options(options));
    }

    /// Starts to continue the session's tokens, without a template.
    Result<Generation> generate(const GenerateOptions &options = {}) {
        detail::Call call;
        return call.make<Generation>(il_generate, raw(), call.options(options));
    }

    /// Appends tokens and runs them.
    Result<void> decode(Span<const Token> tokens, const DecodeOptions &options = {}) {
        detail::Call call;
        return call.run(il_decode, raw(), tokens.data(), tokens.size(), call.options(options));
    }
    Result<Job> decode_async(Span<const Token> tokens, const DecodeOptions &options = {}) {
        detail::Call call;
        return call.make<Job>(il_decode_async, raw(), tokens.data(), tokens.size(), call.options(options));
    }

    /// Appends rows of `hidden_size` floats in place of tokens' embeddings, and runs them.
    Result<void> decode_embeds(Span<const float> rows, const DecodeOptions &options = {}) {
        detail::Call call;
        auto count = count_rows(rows);
        if (!count) return count.error();
        return call.run(il_decode_embeds, raw(), rows.data(), *count, call.options(options));
    }
    Result<Job> decode_embeds_async(Span<const float> rows, const DecodeOptions &options = {}) {
        detail::Call call;
        auto count = count_rows(rows);
        if (!count) return count.error();
        return call.make<Job>(il_decode_embeds_async, raw(), rows.data(), *count, call.options(options));
    }

    /// Picks a token from the last logits, and doesn't append it.
    Result<Token> sample(const SampleOptions &options = {}) const {
        detail::Call call;
        return call.get<Token>(il_sample, raw(), call.options(options));
    }

    /// Appends `tokens[0]`, and then the guesses after it for as long as sample() would have picked them. They are all
    /// run at once. There may be 64 tokens. The name is longer than C's because `verify` is a macro in Unreal.
    Result<Verdict> verify_guesses(Span<const Token> tokens, const VerifyOptions &options = {}) {
        return run_verify(tokens, nullptr, options);
    }
    Result<Pending<Verdict>> verify_guesses_async(Span<const Token> tokens, const VerifyOptions &options = {}) {
        return start_verify(tokens, nullptr, options);
    }

    /// The same for a tree. `parents` has -1, and then for each guess the index of the earlier token that it follows.
    Result<Verdict> verify_guesses(Span<const Token> tokens, Span<const std::int32_t> parents,
                                   const VerifyOptions &options = {}) {
        if (auto checked = check_parents(tokens, parents); !checked) return checked.error();
        return run_verify(tokens, parents.data(), options);
    }
    Result<Pending<Verdict>> verify_guesses_async(Span<const Token> tokens, Span<const std::int32_t> parents,
                                                  const VerifyOptions &options = {}) {
        if (auto checked = check_parents(tokens, parents); !checked) return checked.error();
        return start_verify(tokens, parents.data(), options);
    }

    /// The logits of the last position, or of each row of a decode with Outputs::all.
    Result<std::vector<float>> logits() const { return floats(il_logits); }
    Result<Span<float>> logits_into(Span<float> buffer) const {
        return detail::Call().fill<Span<float>>(buffer, il_logits, raw());
    }

    /// The hidden state after the final norm, for the same rows.
    Result<std::vector<float>> hidden() const { return floats(il_hidden); }
    Result<Span<float>> hidden_into(Span<float> buffer) const {
        return detail::Call().fill<Span<float>>(buffer, il_hidden, raw());
    }

    /// Each layer's output at the last position, after a decode with the option `trace`.
    Result<std::vector<float>> trace() const { return floats(il_trace); }

    /// Every token that it holds, with -1 for a row that was given as an embedding.
    Result<std::vector<Token>> tokens() const {
        return detail::Call().whole<std::vector<Token>>(0, il_session_tokens, raw());
    }
    Result<Span<Token>> tokens_into(Span<Token> buffer) const {
        return detail::Call().fill<Span<Token>>(buffer, il_session_tokens, raw());
    }

    /// The transcript, as chat() takes it.
    Result<std::string> messages_json() const {
        return detail::Call().whole<std::string>(0, il_session_messages, raw());
    }

    /// How many messages the transcript has. A reply counts from its first token.
    Result<std::size_t> message_count() const {
        return detail::Call().get<std::size_t>(il_session_message_count, raw());
    }

    /// Takes back the last `count` messages. This and the next two run nothing: the next job runs what has changed.
    Result<void> undo(std::size_t count) { return detail::Call().run(il_session_undo, raw(), count); }

    /// Replaces the system prompt, or gives the chat one. An empty text removes it.
    Result<void> set_system_prompt(std::string_view text) {
        return detail::Call().run(il_session_set_system_prompt, raw(), text.data(), text.size());
    }

    /// Cuts the last reply to its first `bytes`, such as those that a player heard. 0 removes it, if there is one.
    Result<void> cut_reply(std::size_t bytes) { return detail::Call().run(il_session_cut_reply, raw(), bytes); }

    /// Keeps the first `length` tokens, and the messages whose text is all within them.
    Result<void> rewind(std::size_t length) { return detail::Call().run(il_session_rewind, raw(), length); }
    Result<Job> rewind_async(std::size_t length, const JobOptions &options = {}) {
        detail::Call call;
        return call.make<Job>(il_session_rewind_async, raw(), length, call.options(options));
    }

    /// Makes a session with the same state, which shares this one's pages. The options default to this one's.
    Result<Session> fork(const SessionOptions &options = {}) const {
        detail::Call call;
        auto forked = call.make<Session>(il_session_fork, raw(), call.options(options));
        if (forked) forked->hidden_size_ = hidden_size_;
        return forked;
    }

    /// Captures its state at once.
    Result<Snapshot> snapshot(const SnapshotOptions &options = {}) const {
        detail::Call call;
        return call.make<Snapshot>(il_kv_snapshot, raw(), call.options(options));
    }

    /// Takes on the state of a snapshot of the same weights.
    Result<void> restore(const Snapshot &from, const RestoreOptions &options = {}) {
        detail::Call call;
        return call.run(il_kv_restore, raw(), from.raw(), call.options(options));
    }
    Result<Job> restore_async(const Snapshot &from, const RestoreOptions &options = {}) {
        detail::Call call;
        return call.make<Job>(il_kv_restore_async, raw(), from.raw(), call.options(options));
    }

private:
    Result<std::vector<float>> floats(decltype(&il_logits) function) const {
        return detail::Call().whole<std::vector<float>>(0, function, raw());
    }

    Result<std::size_t> count_rows(Span<const float> rows) const {
        // The library reports a missing handle, and reads nothing.
        if (!*this) return std::size_t{0};
        if (hidden_size_ == 0) {
            return Error(ErrorCode::invalid_argument, "the rows' length is unknown: give `hidden_size` to Session()");
        }
        if (rows.size() % hidden_size_ == 0) return rows.size() / hidden_size_;
        return Error(ErrorCode::invalid_argument,
                     std::to_string(rows.size()) + " floats are not whole rows of " + std::to_string(hidden_size_));
    }

    // The library takes one count for both.
    static Result<void> check_parents(Span<const Token> tokens, Span<const std::int32_t> parents) {
        if (parents.size() == tokens.size()) return {};
        return Error(ErrorCode::invalid_argument, std::to_string(tokens.size()) + " tokens have " +
                                                      std::to_string(parents.size()) + " parents: pass one for each");
    }

    Result<Verdict> run_verify(Span<const Token> tokens, const std::int32_t *parents, const VerifyOptions &options) {
        detail::Call call;
        Verdict verdict;
        auto called = call.run(il_verify, raw(), tokens.data(), parents, tokens.size(), call.options(options),
                               &verdict.last, &verdict.next);
        if (!called) return called.error();
        return verdict;
    }

    Result<Pending<Verdict>> start_verify(Span<const Token> tokens, const std::int32_t *parents,
                                          const VerifyOptions &options) {
        detail::Call call;
        return call.make<Pending<Verdict>>(il_verify_async, raw(), tokens.data(), parents, tokens.size(),
                                           call.options(options));
    }

    std::size_t hidden_size_ = 0;
};

}  // namespace inlay
