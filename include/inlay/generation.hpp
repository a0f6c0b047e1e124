// A generation and its streams.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "job.hpp"

namespace inlay {

/// Why a generation ended. inlay.h explains each.
enum class FinishReason : il_finish_reason {
    eos = IL_FINISH_EOS,
    stop = IL_FINISH_STOP,
    length = IL_FINISH_LENGTH,
    context_full = IL_FINISH_CONTEXT_FULL,
    cancelled = IL_FINISH_CANCELLED,
    repetition = IL_FINISH_REPETITION,
};

/// How a generation went.
struct Summary {
    FinishReason finish_reason{};
    /// The tokens that it generated from, and those of them that the session had already run.
    std::int32_t prompt_tokens = 0, reused_tokens = 0;
    std::int32_t generated_tokens = 0;
    /// The guesses that `speculate` had it verify, and those of them that were right.
    std::int32_t drafted_tokens = 0, accepted_tokens = 0;
    /// Until the prompt had been run, and from then until the end.
    std::chrono::duration<float, std::milli> prompt_time{}, generation_time{};
};

namespace detail {

inline Result<Summary> summary(il_job job) {
    auto facts = Call().get<il_summary>(il_job_summary, job);
    if (!facts) return facts.error();
    using Time = decltype(Summary::prompt_time);
    return Summary{static_cast<FinishReason>(facts->finish_reason),
                   facts->prompt_tokens,
                   facts->reused_tokens,
                   facts->generated_tokens,
                   facts->drafted_tokens,
                   facts->accepted_tokens,
                   Time(facts->prompt_ms),
                   Time(facts->generation_ms)};
}

}  // namespace detail

/// A generation's text as a range, for one pass. Each element is a Result<std::string_view> of whole characters, which
/// lasts until the next, and advancing waits for more. If the job fails, its error is the last element.
class [[nodiscard]] TextStream {
public:
    /// An input iterator.
    class iterator {
    public:
        using iterator_category = std::input_iterator_tag;
        using value_type = Result<std::string_view>;
        using difference_type = std::ptrdiff_t;
        using pointer = const value_type *;
        using reference = const value_type &;

        iterator() = default;
        reference operator*() const { return stream_->piece_; }
        pointer operator->() const { return &stream_->piece_; }
        iterator &operator++() {
            if (!stream_->advance()) stream_ = nullptr;
            return *this;
        }
        void operator++(int) { ++*this; }
        bool operator==(const iterator &other) const { return stream_ == other.stream_; }
        bool operator!=(const iterator &other) const { return stream_ != other.stream_; }

    private:
        friend class TextStream;
        explicit iterator(TextStream *stream) : stream_(stream) {}

        TextStream *stream_ = nullptr;
    };

    TextStream(const TextStream &) = delete;
    TextStream &operator=(const TextStream &) = delete;

    /// Waits for the first piece.
    iterator begin() { return ++iterator(this); }
    iterator end() { return {}; }

private:
    friend class Generation;
    explicit TextStream(il_job job) : job_(job) {}
    explicit TextStream(Job &&job) : job_(job.raw()), owned_(std::move(job)) {}

    bool advance() {
        if (!piece_) return false;
        for (;;) {
            // After the end too: the last words arrive with it.
            piece_ = detail::Call().fill<std::string_view>(Span<char>(buffer_), il_job_read_text, job_);
            if (!piece_ || !piece_->empty()) return true;
            if (!has_ended_.has_value()) {
                piece_ = has_ended_.error();
                return true;
            }
            if (*has_ended_) return false;
            has_ended_ = detail::wait(il_job_wait_output, job_, no_timeout);
        }
    }

    il_job job_;
    Job owned_;
    Result<bool> has_ended_ = false;
    Result<std::string_view> piece_ = std::string_view();
    char buffer_[256] = {};
};

/// A job that generates. Reading takes output off its stream and never waits. Cancelled, it ends without an error.
class [[nodiscard]] Generation : public Job {
public:
    using Job::Job;

    /// The unread text as it comes: `for (const auto &piece : reply.text()) std::cout << piece.value();`
    TextStream text() & { return TextStream(raw()); }
    /// The same for a temporary, which the range takes over so that it lasts through the loop.
    TextStream text() && { return TextStream(std::move(*this)); }

    /// Waits for the end, and gives all the unread text.
    Result<std::string> finish() {
        if (auto ended = wait(); !ended) return ended.error();
        return read_text();
    }

    /// The answer so far, in whole characters. Give a buffer at least 4 bytes.
    Result<std::string> read_text() { return detail::Call().drain<std::string>(il_job_read_text, raw()); }
    Result<std::string_view> read_text_into(Span<char> buffer) {
        return detail::Call().fill<std::string_view>(buffer, il_job_read_text, raw());
    }

    /// What a thinking model has written before its answer.
    Result<std::string> read_reasoning() { return detail::Call().drain<std::string>(il_job_read_reasoning, raw()); }
    Result<std::string_view> read_reasoning_into(Span<char> buffer) {
        return detail::Call().fill<std::string_view>(buffer, il_job_read_reasoning, raw());
    }

    /// Every token so far, EOS and stop strings included.
    Result<std::vector<Token>> read_tokens() {
        return detail::Call().drain<std::vector<Token>>(il_job_read_tokens, raw());
    }
    Result<Span<Token>> read_tokens_into(Span<Token> buffer) {
        return detail::Call().fill<Span<Token>>(buffer, il_job_read_tokens, raw());
    }

    /// The log-probability of each token under `logprobs`, or of each of the `choices`.
    Result<std::vector<float>> read_logprobs() {
        return detail::Call().drain<std::vector<float>>(il_job_read_floats, raw());
    }
    Result<Span<float>> read_logprobs_into(Span<float> buffer) {
        return detail::Call().fill<Span<float>>(buffer, il_job_read_floats, raw());
    }

    /// How it went, once it has ended.
    Result<Summary> summary() const { return detail::summary(raw()); }

    /// How many tool calls it made, once it has ended.
    Result<std::size_t> tool_call_count() const {
        return detail::Call().get<std::size_t>(il_job_tool_call_count, raw());
    }

    /// The name of the tool that call number `index` is to.
    Result<std::string> tool_name(std::size_t index) const {
        return detail::Call().whole<std::string>(0, il_job_tool_name, raw(), index);
    }

    /// One argument of that call, if it has it: a string as its own text, and any other value as JSON. `name` may also
    /// be a JSON Pointer such as "/target/x". An empty one gives them all.
    Result<std::optional<std::string>> tool_argument(std::size_t index, std::string_view name) const {
        detail::Call call;
        const char *key = call.c_text(name, "name");
        std::int32_t found = 0;
        auto read = [&](char *out, std::size_t cap, std::size_t *length, il_error *error) {
            return il_job_tool_argument(raw(), index, key, out, cap, length, &found, error);
        };
        auto text = call.whole<std::string>(0, read);
        if (!text) return text.error();
        return found ? std::optional(std::move(*text)) : std::nullopt;
    }
};

}  // namespace inlay
