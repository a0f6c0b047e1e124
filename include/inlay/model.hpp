// Weights, and all that needs no session.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "embeddings.hpp"
#include "hearing.hpp"
#include "labels.hpp"
#include "options.hpp"
#include "session.hpp"
#include "speech.hpp"

namespace inlay {

// One enum serves as the option and as an il_backend.
static_assert(static_cast<il_backend>(Backend::cpu) == IL_BACKEND_CPU);
static_assert(static_cast<il_backend>(Backend::gpu) == IL_BACKEND_GPU);

/// Facts about a model. il_model_info explains each.
struct ModelInfo {
    bool is_decoder = false;
    std::int32_t vocab_size = 0, hidden_size = 0, layers = 0, context = 0, max_text_tokens = 0, labels = 0;
    Backend backend{};
    std::uint64_t weight_bytes = 0;
    std::string architecture, device;
    std::int32_t sample_rate = 0;
};

/// Weights on a device, shared by any number of sessions and threads. Its sessions and jobs outlive it.
class Model : public Handle<il_model> {
public:
    using Handle::Handle;

    /// Its sizes, and where it runs.
    Result<ModelInfo> info() const {
        auto facts = describe();
        if (!facts) return facts.error();
        return ModelInfo{facts->is_decoder != 0, facts->vocab_size, facts->hidden_size, facts->layers, facts->context,
                         facts->max_text_tokens, facts->labels, static_cast<Backend>(facts->backend),
                         facts->weight_bytes, facts->architecture, facts->device, facts->sample_rate};
    }

    /// Starts an empty session.
    Result<Session> session(const SessionOptions &options = {}) const {
        auto facts = describe();
        if (!facts) return facts.error();
        detail::Call call;
        auto made = call.make<Session>(il_session_create, raw(), call.options(options));
        if (!made) return made;
        return Session(made->detach(), static_cast<std::size_t>(facts->hidden_size));
    }

    /// Turns text into tokens.
    Result<std::vector<Token>> tokenize(std::string_view text, const TokenizeOptions &options = {}) const {
        return tokens_of(il_tokenize, text, options);
    }
    Result<Span<Token>> tokenize_into(std::string_view text, Span<Token> buffer,
                                      const TokenizeOptions &options = {}) const {
        detail::Call call;
        return call.fill<Span<Token>>(buffer, il_tokenize, raw(), text.data(), text.size(), call.options(options));
    }

    /// Turns tokens into text, control tokens too unless `skip_special` is set.
    Result<std::string> detokenize(Span<const Token> tokens, const DetokenizeOptions &options = {}) const {
        detail::Call call;
        return call.whole<std::string>(tokens.size() * 6, il_detokenize, raw(), tokens.data(), tokens.size(),
                                       call.options(options));
    }
    Result<std::string_view> detokenize_into(Span<const Token> tokens, Span<char> buffer,
                                             const DetokenizeOptions &options = {}) const {
        detail::Call call;
        return call.fill<std::string_view>(buffer, il_detokenize, raw(), tokens.data(), tokens.size(),
                                           call.options(options));
    }

    /// The tokens that Session::chat() would run.
    Result<std::vector<Token>> chat_tokenize(std::string_view messages_json,
                                             const GenerateOptions &options = {}) const {
        return tokens_of(il_chat_tokenize, messages_json, options);
    }

    /// The text that Session::chat() would tokenise.
    Result<std::string> chat_render(std::string_view messages_json, const GenerateOptions &options = {}) const {
        detail::Call call;
        return call.whole<std::string>(0, il_chat_render, raw(), messages_json.data(), messages_json.size(),
                                       call.options(options));
    }

    /// The rows that Session::decode_embeds() takes in place of these tokens.
    Result<std::vector<float>> token_embeddings(Span<const Token> tokens, const JobOptions &options = {}) const {
        detail::Call call;
        return call.whole<std::vector<float>>(0, il_token_embeddings, raw(), tokens.data(), tokens.size(),
                                              call.options(options));
    }

    /// A vector for each text.
    Result<Embeddings> embed(const Texts &texts, const EmbedOptions &options = {}) const {
        detail::Call call;
        il_options settings = call.options(options);
        return detail::embed(call, texts.size(), [&](auto out, auto cap, auto len, auto, auto... rest) {
            return il_embed(raw(), texts.pointers(), texts.lengths(), texts.size(), settings, out, cap, len, rest...);
        });
    }
    Result<EmbeddingJob> embed_async(const Texts &texts, const EmbedOptions &options = {}) const {
        return start_embedding(il_embed_async, texts, options);
    }

    /// A vector for each token of each text.
    Result<Embeddings> embed_tokens(const Texts &texts, const EmbedOptions &options = {}) const {
        detail::Call call;
        il_options settings = call.options(options);
        return detail::embed(call, texts.size(), [&](auto... outputs) {
            return il_embed_tokens(raw(), texts.pointers(), texts.lengths(), texts.size(), settings, outputs...);
        });
    }
    Result<EmbeddingJob> embed_tokens_async(const Texts &texts, const EmbedOptions &options = {}) const {
        return start_embedding(il_embed_tokens_async, texts, options);
    }

    /// A reranker's logits for each document against the query.
    Result<Embeddings> rerank(std::string_view query, const Texts &documents, const RerankOptions &options = {}) const {
        detail::Call call;
        il_options settings = call.options(options);
        return detail::embed(call, documents.size(), [&](auto out, auto cap, auto len, auto, auto... rest) {
            return il_rerank(raw(), query.data(), query.size(), documents.pointers(), documents.lengths(),
                             documents.size(), settings, out, cap, len, rest...);
        });
    }
    Result<EmbeddingJob> rerank_async(std::string_view query, const Texts &documents,
                                      const RerankOptions &options = {}) const {
        detail::Call call;
        return call.make<EmbeddingJob>(il_rerank_async, raw(), query.data(), query.size(), documents.pointers(),
                                       documents.lengths(), documents.size(), call.options(options));
    }

    /// Each text's labels, best first, or a token classifier's spans.
    Result<Classification> classify(const Texts &texts, const ClassifyOptions &options = {}) const {
        auto job = classify_async(texts, options);
        if (!job) return job.error();
        return job->finish();
    }
    /// One text's labels after another's. With `max_labels` = 1, a text classifier writes one for each text.
    Result<Span<il_label>> classify_into(const Texts &texts, Span<il_label> buffer,
                                         const ClassifyOptions &options = {}) const {
        detail::Call call;
        il_options settings = call.options(options);
        return call.fill<Span<il_label>>(buffer, [&](auto out, auto cap, auto len, il_error *error) {
            return il_classify(raw(), texts.pointers(), texts.lengths(), texts.size(), settings, out, cap, len, nullptr,
                               nullptr, error);
        });
    }
    Result<Pending<Classification>> classify_async(const Texts &texts, const ClassifyOptions &options = {}) const {
        detail::Call call;
        return call.make<Pending<Classification>>(il_classify_async, raw(), texts.pointers(), texts.lengths(),
                                                  texts.size(), call.options(options));
    }

    /// Starts to speak a text.
    Result<Speech> speak(std::string_view text, const SpeakOptions &options = {}) const {
        detail::Call call;
        return call.make<Speech>(il_speak, raw(), text.data(), text.size(), call.options(options));
    }

    /// Starts to transcribe samples from -1 to 1, which it copies.
    Result<Transcription> transcribe(Span<const float> samples, std::uint32_t sample_rate,
                                     const TranscribeOptions &options = {}) const {
        detail::Call call;
        return call.make<Transcription>(il_transcribe, raw(), samples.data(), samples.size(), sample_rate,
                                        call.options(options));
    }

    /// For a voice detector: starts to hear the audio that will be pushed.
    Result<Listening> listen(std::uint32_t sample_rate, const ListenOptions &options = {}) const {
        detail::Call call;
        return call.make<Listening>(il_listen, raw(), sample_rate, call.options(options));
    }

    /// Loads an adapter for this model: a PEFT folder or a GGUF file.
    Result<Lora> load_lora(std::string_view path, const LoraOptions &options = {}) const {
        detail::Call call;
        return call.make<Lora>(il_lora_load, raw(), call.c_text(path, "path"), call.options(options));
    }
    Result<Pending<Lora>> load_lora_async(std::string_view path, const LoraOptions &options = {}) const {
        detail::Call call;
        return call.make<Pending<Lora>>(il_lora_load_async, raw(), call.c_text(path, "path"), call.options(options));
    }

    /// Pays the costs of first use now, so that later steps take steady times.
    Result<void> warm_up(const JobOptions &options = {}) const {
        detail::Call call;
        return call.run(il_model_warm_up, raw(), call.options(options));
    }
    Result<Job> warm_up_async(const JobOptions &options = {}) const {
        detail::Call call;
        return call.make<Job>(il_model_warm_up_async, raw(), call.options(options));
    }

    /// Checks the canaries of a model that was loaded with the option `guards`.
    Result<void> check_guards() const { return detail::Call().run(il_model_check_guards, raw()); }

    /// The memory that its sessions and snapshots hold in pages.
    Result<std::uint64_t> cache_bytes() const { return detail::Call().get<std::uint64_t>(il_model_cache_bytes, raw()); }

private:
    Result<il_model_info> describe() const { return detail::Call().get<il_model_info>(il_model_describe, raw()); }

    Result<std::vector<Token>> tokens_of(decltype(&il_tokenize) function, std::string_view text,
                                         const detail::Settings &options) const {
        // Enough for most texts, which are then tokenised only once.
        std::size_t guess = text.size() / 2 + 16;
        detail::Call call;
        return call.whole<std::vector<Token>>(guess, function, raw(), text.data(), text.size(), call.options(options));
    }

    Result<EmbeddingJob> start_embedding(decltype(&il_embed_async) function, const Texts &texts,
                                         const EmbedOptions &options) const {
        detail::Call call;
        return call.make<EmbeddingJob>(function, raw(), texts.pointers(), texts.lengths(), texts.size(),
                                       call.options(options));
    }
};

template <>
inline Result<Model> Pending<Model>::take() {
    return detail::Call().make<Model>(il_job_take_model, raw());
}

}  // namespace inlay
