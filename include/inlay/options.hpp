// Typed options. Generated from src/options by bindings/templates/options.hpp.jinja. Do not edit.

#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "lora.hpp"
#include "option_set.hpp"
#include "source.hpp"

namespace inlay {

/// The values of an option. docs/api.md explains each.
enum class Aggregation : std::int32_t {
    first,
    average,
    max,
    simple,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Aggregation value) noexcept {
    switch (value) {
        case Aggregation::first: return "first";
        case Aggregation::average: return "average";
        case Aggregation::max: return "max";
        case Aggregation::simple: return "simple";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Backend : std::int32_t {
    auto_,
    cpu,
    gpu,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Backend value) noexcept {
    switch (value) {
        case Backend::auto_: return "auto";
        case Backend::cpu: return "cpu";
        case Backend::gpu: return "gpu";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class CpuKernels : std::int32_t {
    auto_,
    reference,
    portable,
    avx2,
    avx_vnni,
    avx512,
    neon,
    neon_dot,
    neon_i8mm,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(CpuKernels value) noexcept {
    switch (value) {
        case CpuKernels::auto_: return "auto";
        case CpuKernels::reference: return "reference";
        case CpuKernels::portable: return "portable";
        case CpuKernels::avx2: return "avx2";
        case CpuKernels::avx_vnni: return "avx_vnni";
        case CpuKernels::avx512: return "avx512";
        case CpuKernels::neon: return "neon";
        case CpuKernels::neon_dot: return "neon_dot";
        case CpuKernels::neon_i8mm: return "neon_i8mm";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Drive : std::int32_t {
    background,
    manual,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Drive value) noexcept {
    switch (value) {
        case Drive::background: return "background";
        case Drive::manual: return "manual";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class GpuKernels : std::int32_t {
    auto_,
    no_matrices,
    portable,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(GpuKernels value) noexcept {
    switch (value) {
        case GpuKernels::auto_: return "auto";
        case GpuKernels::no_matrices: return "no_matrices";
        case GpuKernels::portable: return "portable";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Kv : std::int32_t {
    f16,
    f32,
    q8,
    q4,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Kv value) noexcept {
    switch (value) {
        case Kv::f16: return "f16";
        case Kv::f32: return "f32";
        case Kv::q8: return "q8";
        case Kv::q4: return "q4";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Outputs : std::int32_t {
    last,
    all,
    none,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Outputs value) noexcept {
    switch (value) {
        case Outputs::last: return "last";
        case Outputs::all: return "all";
        case Outputs::none: return "none";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Overflow : std::int32_t {
    error,
    drop_turns,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Overflow value) noexcept {
    switch (value) {
        case Overflow::error: return "error";
        case Overflow::drop_turns: return "drop_turns";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Pooling : std::int32_t {
    mean,
    cls,
    last,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Pooling value) noexcept {
    switch (value) {
        case Pooling::mean: return "mean";
        case Pooling::cls: return "cls";
        case Pooling::last: return "last";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Precision : std::int32_t {
    fast,
    exact,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Precision value) noexcept {
    switch (value) {
        case Precision::fast: return "fast";
        case Precision::exact: return "exact";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Scoring : std::int32_t {
    softmax,
    sigmoid,
    logits,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Scoring value) noexcept {
    switch (value) {
        case Scoring::softmax: return "softmax";
        case Scoring::sigmoid: return "sigmoid";
        case Scoring::logits: return "logits";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class SnapshotKind : std::int32_t {
    full,
    compact,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(SnapshotKind value) noexcept {
    switch (value) {
        case SnapshotKind::full: return "full";
        case SnapshotKind::compact: return "compact";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Speculate : std::int32_t {
    off,
    lookup,
    draft,
    mtp,
    auto_,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Speculate value) noexcept {
    switch (value) {
        case Speculate::off: return "off";
        case Speculate::lookup: return "lookup";
        case Speculate::draft: return "draft";
        case Speculate::mtp: return "mtp";
        case Speculate::auto_: return "auto";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class ThreadPriority : std::int32_t {
    low,
    normal,
    high,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(ThreadPriority value) noexcept {
    switch (value) {
        case ThreadPriority::low: return "low";
        case ThreadPriority::normal: return "normal";
        case ThreadPriority::high: return "high";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Weights : std::int32_t {
    stored,
    f32,
    f16,
    bf16,
    q8_0,
    q6_k,
    q5_k_m,
    q4_k_m,
    q4_0,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Weights value) noexcept {
    switch (value) {
        case Weights::stored: return "stored";
        case Weights::f32: return "f32";
        case Weights::f16: return "f16";
        case Weights::bf16: return "bf16";
        case Weights::q8_0: return "q8_0";
        case Weights::q6_k: return "q6_k";
        case Weights::q5_k_m: return "q5_k_m";
        case Weights::q4_k_m: return "q4_k_m";
        case Weights::q4_0: return "q4_0";
    }
    return "unknown";
}

/// The values of an option. docs/api.md explains each.
enum class Workers : std::int32_t {
    own,
    host,
};

/// The library's name for it, or "unknown".
constexpr const char *to_string(Workers value) noexcept {
    switch (value) {
        case Workers::own: return "own";
        case Workers::host: return "host";
    }
    return "unknown";
}

/// Options of creating a runtime.
class RuntimeOptions : public OptionSet<RuntimeOptions> {
public:
    /// Where models run. Default: auto, which is a fast enough GPU if the model fits there, else the CPU.
    RuntimeOptions &backend(Backend value) & { return set("backend", to_string(value)); }
    RuntimeOptions backend(Backend value) && { return std::move(backend(value)); }

    /// The GPU, by its index in the list of adapters or by a part of its name. Default: the first in the list.
    RuntimeOptions &adapter(std::string_view value) & { return set("adapter", value); }
    RuntimeOptions adapter(std::string_view value) && { return std::move(adapter(value)); }

    /// CPU threads, counting a caller that helps. Default: the performance cores that the process may use.
    RuntimeOptions &threads(std::int64_t value) & { return set("threads", value); }
    RuntimeOptions threads(std::int64_t value) && { return std::move(threads(value)); }

    /// What makes jobs advance. Default: background, or manual if the workers are the host's.
    RuntimeOptions &drive(Drive value) & { return set("drive", to_string(value)); }
    RuntimeOptions drive(Drive value) && { return std::move(drive(value)); }

    /// The tier of CPU kernels. Default: auto, the fastest that this CPU has.
    RuntimeOptions &cpu_kernels(CpuKernels value) & { return set("cpu_kernels", to_string(value)); }
    RuntimeOptions cpu_kernels(CpuKernels value) && { return std::move(cpu_kernels(value)); }

    /// The GPU's features that kernels may use. Default: auto, all that work.
    RuntimeOptions &gpu_kernels(GpuKernels value) & { return set("gpu_kernels", to_string(value)); }
    RuntimeOptions gpu_kernels(GpuKernels value) && { return std::move(gpu_kernels(value)); }

    /// A folder that makes later starts quicker: it keeps weights as the CPU runs them, and a GPU's compiled kernels
    /// and speed. It is made if need be. Default: none.
    RuntimeOptions &cache_dir(std::string_view value) & { return set("cache_dir", value); }
    RuntimeOptions cache_dir(std::string_view value) && { return std::move(cache_dir(value)); }

    /// The most bytes of weights in cache_dir. Those that were used longest ago make way. Default: 16 GB.
    RuntimeOptions &cache_limit(std::int64_t value) & { return set("cache_limit", value); }
    RuntimeOptions cache_limit(std::int64_t value) && { return std::move(cache_limit(value)); }

    /// How long one submission to the GPU should take, in microseconds. Default, and at most: 100 ms.
    RuntimeOptions &gpu_slice_us(std::int64_t value) & { return set("gpu_slice_us", value); }
    RuntimeOptions gpu_slice_us(std::int64_t value) && { return std::move(gpu_slice_us(value)); }

    /// The most bytes for weights, activations and caches. Idle sessions make way within it. Default: no limit.
    RuntimeOptions &memory_limit(std::int64_t value) & { return set("memory_limit", value); }
    RuntimeOptions memory_limit(std::int64_t value) && { return std::move(memory_limit(value)); }

    /// Whose threads do the work. Default: own.
    RuntimeOptions &workers(Workers value) & { return set("workers", to_string(value)); }
    RuntimeOptions workers(Workers value) && { return std::move(workers(value)); }

    /// The priority of the runtime's own threads. Default: normal.
    RuntimeOptions &thread_priority(ThreadPriority value) & { return set("thread_priority", to_string(value)); }
    RuntimeOptions thread_priority(ThreadPriority value) && { return std::move(thread_priority(value)); }

    /// The logical CPUs that the runtime's own threads run on, such as "2-5,8". Default: the performance cores.
    RuntimeOptions &cpus(std::string_view value) & { return set("cpus", value); }
    RuntimeOptions cpus(std::string_view value) && { return std::move(cpus(value)); }
};

/// Options of loading a model.
class ModelOptions : public OptionSet<ModelOptions> {
public:
    /// How weights are held in memory, converted while loading. Default: stored.
    ModelOptions &weights(Weights value) & { return set("weights", to_string(value)); }
    ModelOptions weights(Weights value) && { return std::move(weights(value)); }

    /// Whether activations may be rounded for speed. Default: fast.
    ModelOptions &precision(Precision value) & { return set("precision", to_string(value)); }
    ModelOptions precision(Precision value) && { return std::move(precision(value)); }

    /// How the KV cache is held. Default: f16, or f32 when precision is exact.
    ModelOptions &kv(Kv value) & { return set("kv", to_string(value)); }
    ModelOptions kv(Kv value) && { return std::move(kv(value)); }

    /// Puts canaries between the activation slots, and so runs the model on the CPU. Default: 0.
    ModelOptions &guards(bool value) & { return set("guards", value); }
    ModelOptions guards(bool value) && { return std::move(guards(value)); }

    /// Loads the model's prediction head, if it has one, for speculate = auto or mtp. Default: 1.
    ModelOptions &prediction_head(bool value) & { return set("prediction_head", value); }
    ModelOptions prediction_head(bool value) && { return std::move(prediction_head(value)); }

    /// The folder or GGUF file of a model that was made to draft tokens for this one. Default: none.
    ModelOptions &assistant(std::string_view value) & { return set("assistant", value); }
    ModelOptions assistant(std::string_view value) && { return std::move(assistant(value)); }

    /// The Source whose files the path names. Default: the file system.
    ModelOptions &source(const Source &value) & { return set("source", value); }
    ModelOptions source(const Source &value) && { return std::move(source(value)); }

    /// Jobs with a higher one go first. Default: 0.
    ModelOptions &priority(std::int64_t value) & { return set("priority", value); }
    ModelOptions priority(std::int64_t value) && { return std::move(priority(value)); }

    /// The Jinja text of a chat template, which supplies or replaces the model's. Default: the model's own.
    ModelOptions &chat_template(std::string_view value) & { return set("chat_template", value); }
    ModelOptions chat_template(std::string_view value) && { return std::move(chat_template(value)); }
};

/// Options of planning a model's memory.
class PlanOptions : public OptionSet<PlanOptions> {
public:
    /// The tokens of the session to plan for. Default: the model's own limit.
    PlanOptions &context(std::int64_t value) & { return set("context", value); }
    PlanOptions context(std::int64_t value) && { return std::move(context(value)); }

    /// The CPU threads to plan for. Default: the performance cores that the process may use.
    PlanOptions &threads(std::int64_t value) & { return set("threads", value); }
    PlanOptions threads(std::int64_t value) && { return std::move(threads(value)); }

    /// How weights are held in memory, converted while loading. Default: stored.
    PlanOptions &weights(Weights value) & { return set("weights", to_string(value)); }
    PlanOptions weights(Weights value) && { return std::move(weights(value)); }

    /// Whether activations may be rounded for speed. Default: fast.
    PlanOptions &precision(Precision value) & { return set("precision", to_string(value)); }
    PlanOptions precision(Precision value) && { return std::move(precision(value)); }

    /// How the KV cache is held. Default: f16, or f32 when precision is exact.
    PlanOptions &kv(Kv value) & { return set("kv", to_string(value)); }
    PlanOptions kv(Kv value) && { return std::move(kv(value)); }

    /// Puts canaries between the activation slots, and so runs the model on the CPU. Default: 0.
    PlanOptions &guards(bool value) & { return set("guards", value); }
    PlanOptions guards(bool value) && { return std::move(guards(value)); }

    /// Loads the model's prediction head, if it has one, for speculate = auto or mtp. Default: 1.
    PlanOptions &prediction_head(bool value) & { return set("prediction_head", value); }
    PlanOptions prediction_head(bool value) && { return std::move(prediction_head(value)); }

    /// The folder or GGUF file of a model that was made to draft tokens for this one. Default: none.
    PlanOptions &assistant(std::string_view value) & { return set("assistant", value); }
    PlanOptions assistant(std::string_view value) && { return std::move(assistant(value)); }

    /// The Source whose files the path names. Default: the file system.
    PlanOptions &source(const Source &value) & { return set("source", value); }
    PlanOptions source(const Source &value) && { return std::move(source(value)); }

    /// Jobs with a higher one go first. Default: 0.
    PlanOptions &priority(std::int64_t value) & { return set("priority", value); }
    PlanOptions priority(std::int64_t value) && { return std::move(priority(value)); }

    /// The Jinja text of a chat template, which supplies or replaces the model's. Default: the model's own.
    PlanOptions &chat_template(std::string_view value) & { return set("chat_template", value); }
    PlanOptions chat_template(std::string_view value) && { return std::move(chat_template(value)); }
};

/// Options of a job that has no others.
class JobOptions : public OptionSet<JobOptions> {
public:
    /// Jobs with a higher one go first. Default: 0.
    JobOptions &priority(std::int64_t value) & { return set("priority", value); }
    JobOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of creating or forking a session.
class SessionOptions : public OptionSet<SessionOptions> {
public:
    /// The most tokens that the session holds; memory is taken as it fills. Default: the model's own limit.
    SessionOptions &context(std::int64_t value) & { return set("context", value); }
    SessionOptions context(std::int64_t value) && { return std::move(context(value)); }

    /// Shares the cache of a common system prompt and tools with the model's other sessions. Default: 1.
    SessionOptions &prefix_cache(bool value) & { return set("prefix_cache", value); }
    SessionOptions prefix_cache(bool value) && { return std::move(prefix_cache(value)); }

    /// The Lora that adapts the model for this session. Default: none.
    SessionOptions &lora(const Lora &value) & { return set("lora", value); }
    SessionOptions lora(const Lora &value) && { return std::move(lora(value)); }

    /// Sessions with the same name here share the cache of any common prefix, and so can tell what the others were
    /// told. Default: none.
    SessionOptions &trust_group(std::string_view value) & { return set("trust_group", value); }
    SessionOptions trust_group(std::string_view value) && { return std::move(trust_group(value)); }

    /// The most tokens to generate. Default: no limit but the context.
    SessionOptions &max_tokens(std::int64_t value) & { return set("max_tokens", value); }
    SessionOptions max_tokens(std::int64_t value) && { return std::move(max_tokens(value)); }

    /// The tokens after which reasoning is closed, so that the answer follows. Default: what leaves it a share.
    SessionOptions &max_reasoning_tokens(std::int64_t value) & { return set("max_reasoning_tokens", value); }
    SessionOptions max_reasoning_tokens(std::int64_t value) && { return std::move(max_reasoning_tokens(value)); }

    /// Texts that end the generation and are left out of it.
    SessionOptions &stop(const Texts &value) & { return set("stop", OptionValue::list(value)); }
    SessionOptions stop(const Texts &value) && { return std::move(stop(value)); }

    /// Ends a generation that is stuck in a loop, with the reason repetition. Default: only if neither max_tokens nor
    /// ignore_eos is set, and not in text that a constraint holds.
    SessionOptions &stop_on_repetition(bool value) & { return set("stop_on_repetition", value); }
    SessionOptions stop_on_repetition(bool value) && { return std::move(stop_on_repetition(value)); }

    /// Goes on past the model's end-of-sequence tokens. Default: 0.
    SessionOptions &ignore_eos(bool value) & { return set("ignore_eos", value); }
    SessionOptions ignore_eos(bool value) && { return std::move(ignore_eos(value)); }

    /// Reports each token's log-probability, with this many of the likeliest tokens in its place. Default: none.
    SessionOptions &logprobs(std::int64_t value) & { return set("logprobs", value); }
    SessionOptions logprobs(std::int64_t value) && { return std::move(logprobs(value)); }

    /// In a chat, a JSON list of the functions that the model may call.
    SessionOptions &tools(std::string_view value) & { return set("tools", OptionValue::json(value)); }
    SessionOptions tools(std::string_view value) && { return std::move(tools(value)); }

    /// Whether the model calls a tool: auto, none, required, or the name of the one to call. Default: auto.
    SessionOptions &tool_choice(std::string_view value) & { return set("tool_choice", value); }
    SessionOptions tool_choice(std::string_view value) && { return std::move(tool_choice(value)); }

    /// In a chat, a JSON object of further variables for the template, such as {"enable_thinking": false}.
    SessionOptions &template_args(std::string_view value) & { return set("template_args", OptionValue::json(value)); }
    SessionOptions template_args(std::string_view value) && { return std::move(template_args(value)); }

    /// In a chat, the date that the template sees, as 2025-03-31 or 2025-03-31T18:30. Default: the local time at which
    /// the chat began.
    SessionOptions &date(std::string_view value) & { return set("date", value); }
    SessionOptions date(std::string_view value) && { return std::move(date(value)); }

    /// In a chat, what to do with messages that outgrow the context. Default: error.
    SessionOptions &overflow(Overflow value) & { return set("overflow", to_string(value)); }
    SessionOptions overflow(Overflow value) && { return std::move(overflow(value)); }

    /// What guesses tokens, to give the same ones sooner. Default: auto.
    SessionOptions &speculate(Speculate value) & { return set("speculate", to_string(value)); }
    SessionOptions speculate(Speculate value) && { return std::move(speculate(value)); }

    /// The Model that guesses, for speculate = auto or draft.
    SessionOptions &draft_model(const Handle<il_model> &value) & { return set("draft_model", value); }
    SessionOptions draft_model(const Handle<il_model> &value) && { return std::move(draft_model(value)); }

    /// The most guesses in a row. Default: 32 for lookup, 12 for draft, 4 for mtp.
    SessionOptions &draft_depth(std::int64_t value) & { return set("draft_depth", value); }
    SessionOptions draft_depth(std::int64_t value) && { return std::move(draft_depth(value)); }

    /// The most guesses for one position. A recurrent model takes one. Default: 3.
    SessionOptions &draft_branches(std::int64_t value) & { return set("draft_branches", value); }
    SessionOptions draft_branches(std::int64_t value) && { return std::move(draft_branches(value)); }

    /// The most guesses in one step. Default: 32.
    SessionOptions &draft_nodes(std::int64_t value) & { return set("draft_nodes", value); }
    SessionOptions draft_nodes(std::int64_t value) && { return std::move(draft_nodes(value)); }

    /// Verifies only the guesses that pay, by measured hits and times; 0 goes up to the limits. Default: 1.
    SessionOptions &draft_adaptive(bool value) & { return set("draft_adaptive", value); }
    SessionOptions draft_adaptive(bool value) && { return std::move(draft_adaptive(value)); }

    /// Jobs with a higher one go first. Default: 0.
    SessionOptions &priority(std::int64_t value) & { return set("priority", value); }
    SessionOptions priority(std::int64_t value) && { return std::move(priority(value)); }

    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    SessionOptions &temperature(double value) & { return set("temperature", value); }
    SessionOptions temperature(double value) && { return std::move(temperature(value)); }

    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    SessionOptions &top_k(std::int64_t value) & { return set("top_k", value); }
    SessionOptions top_k(std::int64_t value) && { return std::move(top_k(value)); }

    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    SessionOptions &top_p(double value) & { return set("top_p", value); }
    SessionOptions top_p(double value) && { return std::move(top_p(value)); }

    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    SessionOptions &min_p(double value) & { return set("min_p", value); }
    SessionOptions min_p(double value) && { return std::move(min_p(value)); }

    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    SessionOptions &repeat_penalty(double value) & { return set("repeat_penalty", value); }
    SessionOptions repeat_penalty(double value) && { return std::move(repeat_penalty(value)); }

    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    SessionOptions &frequency_penalty(double value) & { return set("frequency_penalty", value); }
    SessionOptions frequency_penalty(double value) && { return std::move(frequency_penalty(value)); }

    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    SessionOptions &presence_penalty(double value) & { return set("presence_penalty", value); }
    SessionOptions presence_penalty(double value) && { return std::move(presence_penalty(value)); }

    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    SessionOptions &penalty_window(std::int64_t value) & { return set("penalty_window", value); }
    SessionOptions penalty_window(std::int64_t value) && { return std::move(penalty_window(value)); }

    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    SessionOptions &dry_multiplier(double value) & { return set("dry_multiplier", value); }
    SessionOptions dry_multiplier(double value) && { return std::move(dry_multiplier(value)); }

    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    SessionOptions &dry_base(double value) & { return set("dry_base", value); }
    SessionOptions dry_base(double value) && { return std::move(dry_base(value)); }

    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    SessionOptions &dry_allowed_length(std::int64_t value) & { return set("dry_allowed_length", value); }
    SessionOptions dry_allowed_length(std::int64_t value) && { return std::move(dry_allowed_length(value)); }

    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    SessionOptions &dry_sequence_breakers(const Texts &value) & {
        return set("dry_sequence_breakers", OptionValue::list(value));
    }
    SessionOptions dry_sequence_breakers(const Texts &value) && { return std::move(dry_sequence_breakers(value)); }

    /// Texts that are never written: a token that would complete one is not picked.
    SessionOptions &banned_texts(const Texts &value) & { return set("banned_texts", OptionValue::list(value)); }
    SessionOptions banned_texts(const Texts &value) && { return std::move(banned_texts(value)); }

    /// Numbers to add to logits, by token id, such as {"42": -100}.
    SessionOptions &logit_bias(std::string_view value) & { return set("logit_bias", OptionValue::json(value)); }
    SessionOptions logit_bias(std::string_view value) && { return std::move(logit_bias(value)); }

    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    SessionOptions &seed(std::int64_t value) & { return set("seed", value); }
    SessionOptions seed(std::int64_t value) && { return std::move(seed(value)); }
};

/// Options of loading a LoRA adapter.
class LoraOptions : public OptionSet<LoraOptions> {
public:
    /// Multiplies the LoRA adapter's effect. Default: 1.
    LoraOptions &scale(double value) & { return set("scale", value); }
    LoraOptions scale(double value) && { return std::move(scale(value)); }

    /// The Source whose files the path names. Default: the file system.
    LoraOptions &source(const Source &value) & { return set("source", value); }
    LoraOptions source(const Source &value) && { return std::move(source(value)); }

    /// Jobs with a higher one go first. Default: 0.
    LoraOptions &priority(std::int64_t value) & { return set("priority", value); }
    LoraOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of decoding.
class DecodeOptions : public OptionSet<DecodeOptions> {
public:
    /// The rows whose logits and hidden state are kept. Default: last.
    DecodeOptions &outputs(Outputs value) & { return set("outputs", to_string(value)); }
    DecodeOptions outputs(Outputs value) && { return std::move(outputs(value)); }

    /// Also keeps each layer's output at the last position. Default: 0.
    DecodeOptions &trace(bool value) & { return set("trace", value); }
    DecodeOptions trace(bool value) && { return std::move(trace(value)); }

    /// Jobs with a higher one go first. Default: 0.
    DecodeOptions &priority(std::int64_t value) & { return set("priority", value); }
    DecodeOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of taking a snapshot.
class SnapshotOptions : public OptionSet<SnapshotOptions> {
public:
    /// What it holds. Default: full.
    SnapshotOptions &kind(SnapshotKind value) & { return set("kind", to_string(value)); }
    SnapshotOptions kind(SnapshotKind value) && { return std::move(kind(value)); }
};

/// Options of restoring a snapshot.
class RestoreOptions : public OptionSet<RestoreOptions> {
public:
    /// Accepts a snapshot of other weights, and runs its tokens again, or its messages if the tokenizer differs.
    /// Default: 0.
    RestoreOptions &replay(bool value) & { return set("replay", value); }
    RestoreOptions replay(bool value) && { return std::move(replay(value)); }

    /// Jobs with a higher one go first. Default: 0.
    RestoreOptions &priority(std::int64_t value) & { return set("priority", value); }
    RestoreOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of tokenising.
class TokenizeOptions : public OptionSet<TokenizeOptions> {
public:
    /// Adds the tokens that the tokenizer puts around a text, such as BOS. Default: 1.
    TokenizeOptions &add_special(bool value) & { return set("add_special", value); }
    TokenizeOptions add_special(bool value) && { return std::move(add_special(value)); }

    /// Turns the spelling of a control token into that token. Default: 0, so that it stays text.
    TokenizeOptions &parse_special(bool value) & { return set("parse_special", value); }
    TokenizeOptions parse_special(bool value) && { return std::move(parse_special(value)); }
};

/// Options of turning tokens into text.
class DetokenizeOptions : public OptionSet<DetokenizeOptions> {
public:
    /// Leaves out control tokens. Default: 0.
    DetokenizeOptions &skip_special(bool value) & { return set("skip_special", value); }
    DetokenizeOptions skip_special(bool value) && { return std::move(skip_special(value)); }
};

/// Options of sampling a token.
class SampleOptions : public OptionSet<SampleOptions> {
public:
    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    SampleOptions &temperature(double value) & { return set("temperature", value); }
    SampleOptions temperature(double value) && { return std::move(temperature(value)); }

    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    SampleOptions &top_k(std::int64_t value) & { return set("top_k", value); }
    SampleOptions top_k(std::int64_t value) && { return std::move(top_k(value)); }

    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    SampleOptions &top_p(double value) & { return set("top_p", value); }
    SampleOptions top_p(double value) && { return std::move(top_p(value)); }

    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    SampleOptions &min_p(double value) & { return set("min_p", value); }
    SampleOptions min_p(double value) && { return std::move(min_p(value)); }

    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    SampleOptions &repeat_penalty(double value) & { return set("repeat_penalty", value); }
    SampleOptions repeat_penalty(double value) && { return std::move(repeat_penalty(value)); }

    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    SampleOptions &frequency_penalty(double value) & { return set("frequency_penalty", value); }
    SampleOptions frequency_penalty(double value) && { return std::move(frequency_penalty(value)); }

    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    SampleOptions &presence_penalty(double value) & { return set("presence_penalty", value); }
    SampleOptions presence_penalty(double value) && { return std::move(presence_penalty(value)); }

    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    SampleOptions &penalty_window(std::int64_t value) & { return set("penalty_window", value); }
    SampleOptions penalty_window(std::int64_t value) && { return std::move(penalty_window(value)); }

    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    SampleOptions &dry_multiplier(double value) & { return set("dry_multiplier", value); }
    SampleOptions dry_multiplier(double value) && { return std::move(dry_multiplier(value)); }

    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    SampleOptions &dry_base(double value) & { return set("dry_base", value); }
    SampleOptions dry_base(double value) && { return std::move(dry_base(value)); }

    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    SampleOptions &dry_allowed_length(std::int64_t value) & { return set("dry_allowed_length", value); }
    SampleOptions dry_allowed_length(std::int64_t value) && { return std::move(dry_allowed_length(value)); }

    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    SampleOptions &dry_sequence_breakers(const Texts &value) & {
        return set("dry_sequence_breakers", OptionValue::list(value));
    }
    SampleOptions dry_sequence_breakers(const Texts &value) && { return std::move(dry_sequence_breakers(value)); }

    /// Texts that are never written: a token that would complete one is not picked.
    SampleOptions &banned_texts(const Texts &value) & { return set("banned_texts", OptionValue::list(value)); }
    SampleOptions banned_texts(const Texts &value) && { return std::move(banned_texts(value)); }

    /// Numbers to add to logits, by token id, such as {"42": -100}.
    SampleOptions &logit_bias(std::string_view value) & { return set("logit_bias", OptionValue::json(value)); }
    SampleOptions logit_bias(std::string_view value) && { return std::move(logit_bias(value)); }

    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    SampleOptions &seed(std::int64_t value) & { return set("seed", value); }
    SampleOptions seed(std::int64_t value) && { return std::move(seed(value)); }
};

/// Options of verifying guesses.
class VerifyOptions : public OptionSet<VerifyOptions> {
public:
    /// Jobs with a higher one go first. Default: 0.
    VerifyOptions &priority(std::int64_t value) & { return set("priority", value); }
    VerifyOptions priority(std::int64_t value) && { return std::move(priority(value)); }

    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    VerifyOptions &temperature(double value) & { return set("temperature", value); }
    VerifyOptions temperature(double value) && { return std::move(temperature(value)); }

    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    VerifyOptions &top_k(std::int64_t value) & { return set("top_k", value); }
    VerifyOptions top_k(std::int64_t value) && { return std::move(top_k(value)); }

    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    VerifyOptions &top_p(double value) & { return set("top_p", value); }
    VerifyOptions top_p(double value) && { return std::move(top_p(value)); }

    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    VerifyOptions &min_p(double value) & { return set("min_p", value); }
    VerifyOptions min_p(double value) && { return std::move(min_p(value)); }

    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    VerifyOptions &repeat_penalty(double value) & { return set("repeat_penalty", value); }
    VerifyOptions repeat_penalty(double value) && { return std::move(repeat_penalty(value)); }

    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    VerifyOptions &frequency_penalty(double value) & { return set("frequency_penalty", value); }
    VerifyOptions frequency_penalty(double value) && { return std::move(frequency_penalty(value)); }

    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    VerifyOptions &presence_penalty(double value) & { return set("presence_penalty", value); }
    VerifyOptions presence_penalty(double value) && { return std::move(presence_penalty(value)); }

    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    VerifyOptions &penalty_window(std::int64_t value) & { return set("penalty_window", value); }
    VerifyOptions penalty_window(std::int64_t value) && { return std::move(penalty_window(value)); }

    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    VerifyOptions &dry_multiplier(double value) & { return set("dry_multiplier", value); }
    VerifyOptions dry_multiplier(double value) && { return std::move(dry_multiplier(value)); }

    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    VerifyOptions &dry_base(double value) & { return set("dry_base", value); }
    VerifyOptions dry_base(double value) && { return std::move(dry_base(value)); }

    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    VerifyOptions &dry_allowed_length(std::int64_t value) & { return set("dry_allowed_length", value); }
    VerifyOptions dry_allowed_length(std::int64_t value) && { return std::move(dry_allowed_length(value)); }

    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    VerifyOptions &dry_sequence_breakers(const Texts &value) & {
        return set("dry_sequence_breakers", OptionValue::list(value));
    }
    VerifyOptions dry_sequence_breakers(const Texts &value) && { return std::move(dry_sequence_breakers(value)); }

    /// Texts that are never written: a token that would complete one is not picked.
    VerifyOptions &banned_texts(const Texts &value) & { return set("banned_texts", OptionValue::list(value)); }
    VerifyOptions banned_texts(const Texts &value) && { return std::move(banned_texts(value)); }

    /// Numbers to add to logits, by token id, such as {"42": -100}.
    VerifyOptions &logit_bias(std::string_view value) & { return set("logit_bias", OptionValue::json(value)); }
    VerifyOptions logit_bias(std::string_view value) && { return std::move(logit_bias(value)); }

    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    VerifyOptions &seed(std::int64_t value) & { return set("seed", value); }
    VerifyOptions seed(std::int64_t value) && { return std::move(seed(value)); }
};

/// Options of generating and chatting.
class GenerateOptions : public OptionSet<GenerateOptions> {
public:
    /// The most tokens to generate. Default: no limit but the context.
    GenerateOptions &max_tokens(std::int64_t value) & { return set("max_tokens", value); }
    GenerateOptions max_tokens(std::int64_t value) && { return std::move(max_tokens(value)); }

    /// The tokens after which reasoning is closed, so that the answer follows. Default: what leaves it a share.
    GenerateOptions &max_reasoning_tokens(std::int64_t value) & { return set("max_reasoning_tokens", value); }
    GenerateOptions max_reasoning_tokens(std::int64_t value) && { return std::move(max_reasoning_tokens(value)); }

    /// Texts that end the generation and are left out of it.
    GenerateOptions &stop(const Texts &value) & { return set("stop", OptionValue::list(value)); }
    GenerateOptions stop(const Texts &value) && { return std::move(stop(value)); }

    /// Ends a generation that is stuck in a loop, with the reason repetition. Default: only if neither max_tokens nor
    /// ignore_eos is set, and not in text that a constraint holds.
    GenerateOptions &stop_on_repetition(bool value) & { return set("stop_on_repetition", value); }
    GenerateOptions stop_on_repetition(bool value) && { return std::move(stop_on_repetition(value)); }

    /// Goes on past the model's end-of-sequence tokens. Default: 0.
    GenerateOptions &ignore_eos(bool value) & { return set("ignore_eos", value); }
    GenerateOptions ignore_eos(bool value) && { return std::move(ignore_eos(value)); }

    /// Reports each token's log-probability, with this many of the likeliest tokens in its place. Default: none.
    GenerateOptions &logprobs(std::int64_t value) & { return set("logprobs", value); }
    GenerateOptions logprobs(std::int64_t value) && { return std::move(logprobs(value)); }

    /// A JSON Schema that the answer must satisfy.
    GenerateOptions &json_schema(std::string_view value) & { return set("json_schema", OptionValue::json(value)); }
    GenerateOptions json_schema(std::string_view value) && { return std::move(json_schema(value)); }

    /// A regular expression that the whole answer must match.
    GenerateOptions &regex(std::string_view value) & { return set("regex", value); }
    GenerateOptions regex(std::string_view value) && { return std::move(regex(value)); }

    /// A grammar, in GBNF or in Lark's syntax, that the answer must follow.
    GenerateOptions &grammar(std::string_view value) & { return set("grammar", value); }
    GenerateOptions grammar(std::string_view value) && { return std::move(grammar(value)); }

    /// Texts to score as the answer, in place of generating one.
    GenerateOptions &choices(const Texts &value) & { return set("choices", OptionValue::list(value)); }
    GenerateOptions choices(const Texts &value) && { return std::move(choices(value)); }

    /// In a chat, a JSON list of the functions that the model may call.
    GenerateOptions &tools(std::string_view value) & { return set("tools", OptionValue::json(value)); }
    GenerateOptions tools(std::string_view value) && { return std::move(tools(value)); }

    /// Whether the model calls a tool: auto, none, required, or the name of the one to call. Default: auto.
    GenerateOptions &tool_choice(std::string_view value) & { return set("tool_choice", value); }
    GenerateOptions tool_choice(std::string_view value) && { return std::move(tool_choice(value)); }

    /// In a chat, a JSON object of further variables for the template, such as {"enable_thinking": false}.
    GenerateOptions &template_args(std::string_view value) & { return set("template_args", OptionValue::json(value)); }
    GenerateOptions template_args(std::string_view value) && { return std::move(template_args(value)); }

    /// In a chat, the date that the template sees, as 2025-03-31 or 2025-03-31T18:30. Default: the local time at which
    /// the chat began.
    GenerateOptions &date(std::string_view value) & { return set("date", value); }
    GenerateOptions date(std::string_view value) && { return std::move(date(value)); }

    /// In a chat, whether the model answers; 0 only runs the messages, ready for forking. Default: 1.
    GenerateOptions &reply(bool value) & { return set("reply", value); }
    GenerateOptions reply(bool value) && { return std::move(reply(value)); }

    /// In a chat, takes the last message for the assistant's unfinished reply, and goes on with it. Default: 0.
    GenerateOptions &continue_reply(bool value) & { return set("continue_reply", value); }
    GenerateOptions continue_reply(bool value) && { return std::move(continue_reply(value)); }

    /// In a chat, what to do with messages that outgrow the context. Default: error.
    GenerateOptions &overflow(Overflow value) & { return set("overflow", to_string(value)); }
    GenerateOptions overflow(Overflow value) && { return std::move(overflow(value)); }

    /// Goes on with the session's last generation, under the options that it had, bar speculation. Default: 0.
    GenerateOptions &resume(bool value) & { return set("resume", value); }
    GenerateOptions resume(bool value) && { return std::move(resume(value)); }

    /// What guesses tokens, to give the same ones sooner. Default: auto.
    GenerateOptions &speculate(Speculate value) & { return set("speculate", to_string(value)); }
    GenerateOptions speculate(Speculate value) && { return std::move(speculate(value)); }

    /// The Model that guesses, for speculate = auto or draft.
    GenerateOptions &draft_model(const Handle<il_model> &value) & { return set("draft_model", value); }
    GenerateOptions draft_model(const Handle<il_model> &value) && { return std::move(draft_model(value)); }

    /// The most guesses in a row. Default: 32 for lookup, 12 for draft, 4 for mtp.
    GenerateOptions &draft_depth(std::int64_t value) & { return set("draft_depth", value); }
    GenerateOptions draft_depth(std::int64_t value) && { return std::move(draft_depth(value)); }

    /// The most guesses for one position. A recurrent model takes one. Default: 3.
    GenerateOptions &draft_branches(std::int64_t value) & { return set("draft_branches", value); }
    GenerateOptions draft_branches(std::int64_t value) && { return std::move(draft_branches(value)); }

    /// The most guesses in one step. Default: 32.
    GenerateOptions &draft_nodes(std::int64_t value) & { return set("draft_nodes", value); }
    GenerateOptions draft_nodes(std::int64_t value) && { return std::move(draft_nodes(value)); }

    /// Verifies only the guesses that pay, by measured hits and times; 0 goes up to the limits. Default: 1.
    GenerateOptions &draft_adaptive(bool value) & { return set("draft_adaptive", value); }
    GenerateOptions draft_adaptive(bool value) && { return std::move(draft_adaptive(value)); }

    /// Jobs with a higher one go first. Default: 0.
    GenerateOptions &priority(std::int64_t value) & { return set("priority", value); }
    GenerateOptions priority(std::int64_t value) && { return std::move(priority(value)); }

    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    GenerateOptions &temperature(double value) & { return set("temperature", value); }
    GenerateOptions temperature(double value) && { return std::move(temperature(value)); }

    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    GenerateOptions &top_k(std::int64_t value) & { return set("top_k", value); }
    GenerateOptions top_k(std::int64_t value) && { return std::move(top_k(value)); }

    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    GenerateOptions &top_p(double value) & { return set("top_p", value); }
    GenerateOptions top_p(double value) && { return std::move(top_p(value)); }

    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    GenerateOptions &min_p(double value) & { return set("min_p", value); }
    GenerateOptions min_p(double value) && { return std::move(min_p(value)); }

    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    GenerateOptions &repeat_penalty(double value) & { return set("repeat_penalty", value); }
    GenerateOptions repeat_penalty(double value) && { return std::move(repeat_penalty(value)); }

    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    GenerateOptions &frequency_penalty(double value) & { return set("frequency_penalty", value); }
    GenerateOptions frequency_penalty(double value) && { return std::move(frequency_penalty(value)); }

    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    GenerateOptions &presence_penalty(double value) & { return set("presence_penalty", value); }
    GenerateOptions presence_penalty(double value) && { return std::move(presence_penalty(value)); }

    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    GenerateOptions &penalty_window(std::int64_t value) & { return set("penalty_window", value); }
    GenerateOptions penalty_window(std::int64_t value) && { return std::move(penalty_window(value)); }

    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    GenerateOptions &dry_multiplier(double value) & { return set("dry_multiplier", value); }
    GenerateOptions dry_multiplier(double value) && { return std::move(dry_multiplier(value)); }

    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    GenerateOptions &dry_base(double value) & { return set("dry_base", value); }
    GenerateOptions dry_base(double value) && { return std::move(dry_base(value)); }

    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    GenerateOptions &dry_allowed_length(std::int64_t value) & { return set("dry_allowed_length", value); }
    GenerateOptions dry_allowed_length(std::int64_t value) && { return std::move(dry_allowed_length(value)); }

    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    GenerateOptions &dry_sequence_breakers(const Texts &value) & {
        return set("dry_sequence_breakers", OptionValue::list(value));
    }
    GenerateOptions dry_sequence_breakers(const Texts &value) && { return std::move(dry_sequence_breakers(value)); }

    /// Texts that are never written: a token that would complete one is not picked.
    GenerateOptions &banned_texts(const Texts &value) & { return set("banned_texts", OptionValue::list(value)); }
    GenerateOptions banned_texts(const Texts &value) && { return std::move(banned_texts(value)); }

    /// Numbers to add to logits, by token id, such as {"42": -100}.
    GenerateOptions &logit_bias(std::string_view value) & { return set("logit_bias", OptionValue::json(value)); }
    GenerateOptions logit_bias(std::string_view value) && { return std::move(logit_bias(value)); }

    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    GenerateOptions &seed(std::int64_t value) & { return set("seed", value); }
    GenerateOptions seed(std::int64_t value) && { return std::move(seed(value)); }
};

/// Options of embedding.
class EmbedOptions : public OptionSet<EmbedOptions> {
public:
    /// The name of one of the model's prompts, to put before each text; empty for none. Default: the model's.
    EmbedOptions &prompt_name(std::string_view value) & { return set("prompt_name", value); }
    EmbedOptions prompt_name(std::string_view value) && { return std::move(prompt_name(value)); }

    /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
    EmbedOptions &parse_special(bool value) & { return set("parse_special", value); }
    EmbedOptions parse_special(bool value) && { return std::move(parse_special(value)); }

    /// Scales each vector to length 1. Default: the model's, or 0.
    EmbedOptions &normalize(bool value) & { return set("normalize", value); }
    EmbedOptions normalize(bool value) && { return std::move(normalize(value)); }

    /// How token vectors become one vector. Default: the model's; else mean, or last for a decoder. A classifier has no
    /// default.
    EmbedOptions &pooling(Pooling value) & { return set("pooling", to_string(value)); }
    EmbedOptions pooling(Pooling value) && { return std::move(pooling(value)); }

    /// Keeps only this many leading dimensions, before normalising. Default: all.
    EmbedOptions &dimensions(std::int64_t value) & { return set("dimensions", value); }
    EmbedOptions dimensions(std::int64_t value) && { return std::move(dimensions(value)); }

    /// For a text beyond the model's limit: 1 cuts it, as sentence-transformers does, and 0 refuses it. Default:
    /// neither, so that all of it is run, in windows that count by their length.
    EmbedOptions &truncate(bool value) & { return set("truncate", value); }
    EmbedOptions truncate(bool value) && { return std::move(truncate(value)); }

    /// Jobs with a higher one go first. Default: 0.
    EmbedOptions &priority(std::int64_t value) & { return set("priority", value); }
    EmbedOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of reranking.
class RerankOptions : public OptionSet<RerankOptions> {
public:
    /// The name of one of the model's prompts, to put before the query or to instruct a decoder; empty for none.
    /// Default: the model's.
    RerankOptions &prompt_name(std::string_view value) & { return set("prompt_name", value); }
    RerankOptions prompt_name(std::string_view value) && { return std::move(prompt_name(value)); }

    /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
    RerankOptions &parse_special(bool value) & { return set("parse_special", value); }
    RerankOptions parse_special(bool value) && { return std::move(parse_special(value)); }

    /// For a pair beyond the model's limit: 1 cuts it, its longer text first, and 0 refuses it. Default: neither, so
    /// that all of it is run, in overlapping windows of which the best counts.
    RerankOptions &truncate(bool value) & { return set("truncate", value); }
    RerankOptions truncate(bool value) && { return std::move(truncate(value)); }

    /// Jobs with a higher one go first. Default: 0.
    RerankOptions &priority(std::int64_t value) & { return set("priority", value); }
    RerankOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of classifying.
class ClassifyOptions : public OptionSet<ClassifyOptions> {
public:
    /// How a text's logits become scores. Not for a token classifier. Default: by the model's `problem_type`.
    ClassifyOptions &scoring(Scoring value) & { return set("scoring", to_string(value)); }
    ClassifyOptions scoring(Scoring value) && { return std::move(scoring(value)); }

    /// Gives only this many of a text's labels, the best. Not for a token classifier. Default: all.
    ClassifyOptions &max_labels(std::int64_t value) & { return set("max_labels", value); }
    ClassifyOptions max_labels(std::int64_t value) && { return std::move(max_labels(value)); }

    /// How a word's tokens decide its label. Only for a token classifier. Default: first.
    ClassifyOptions &aggregation(Aggregation value) & { return set("aggregation", to_string(value)); }
    ClassifyOptions aggregation(Aggregation value) && { return std::move(aggregation(value)); }

    /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
    ClassifyOptions &parse_special(bool value) & { return set("parse_special", value); }
    ClassifyOptions parse_special(bool value) && { return std::move(parse_special(value)); }

    /// For a text beyond the model's limit: 1 cuts it, and 0 refuses it. Default: neither, so that all of it is run, in
    /// windows.
    ClassifyOptions &truncate(bool value) & { return set("truncate", value); }
    ClassifyOptions truncate(bool value) && { return std::move(truncate(value)); }

    /// Jobs with a higher one go first. Default: 0.
    ClassifyOptions &priority(std::int64_t value) & { return set("priority", value); }
    ClassifyOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of speaking.
class SpeakOptions : public OptionSet<SpeakOptions> {
public:
    /// The name of one of the model's preset speakers. Default: none.
    SpeakOptions &speaker(std::string_view value) & { return set("speaker", value); }
    SpeakOptions speaker(std::string_view value) && { return std::move(speaker(value)); }

    /// In place of a preset, a speaker's embedding: a JSON list of hidden_size numbers.
    SpeakOptions &speaker_embedding(std::string_view value) & {
        return set("speaker_embedding", OptionValue::json(value));
    }
    SpeakOptions speaker_embedding(std::string_view value) && { return std::move(speaker_embedding(value)); }

    /// The name of one of the model's languages, such as english. Default: auto.
    SpeakOptions &language(std::string_view value) & { return set("language", value); }
    SpeakOptions language(std::string_view value) && { return std::move(language(value)); }

    /// How to speak, in plain words, for a model that was trained to follow them. Default: none.
    SpeakOptions &instructions(std::string_view value) & { return set("instructions", value); }
    SpeakOptions instructions(std::string_view value) && { return std::move(instructions(value)); }

    /// Gives the model all of the text before its first frame; 0 gives it a token with each frame. Default: the model's
    /// way.
    SpeakOptions &whole_text(bool value) & { return set("whole_text", value); }
    SpeakOptions whole_text(bool value) && { return std::move(whole_text(value)); }

    /// The most frames to make. Default: the model's limit, or else the context's.
    SpeakOptions &max_frames(std::int64_t value) & { return set("max_frames", value); }
    SpeakOptions max_frames(std::int64_t value) && { return std::move(max_frames(value)); }

    /// The frames that are turned into audio at a time. More take a little less work, and come later. Default: 1.
    SpeakOptions &chunk_frames(std::int64_t value) & { return set("chunk_frames", value); }
    SpeakOptions chunk_frames(std::int64_t value) && { return std::move(chunk_frames(value)); }

    /// The temperature for a frame's other codes. Default: 0 if temperature is set to 0, or else the model's.
    SpeakOptions &predictor_temperature(double value) & { return set("predictor_temperature", value); }
    SpeakOptions predictor_temperature(double value) && { return std::move(predictor_temperature(value)); }

    /// The top_k for a frame's other codes. Default: the model's.
    SpeakOptions &predictor_top_k(std::int64_t value) & { return set("predictor_top_k", value); }
    SpeakOptions predictor_top_k(std::int64_t value) && { return std::move(predictor_top_k(value)); }

    /// The top_p for a frame's other codes. Default: the model's.
    SpeakOptions &predictor_top_p(double value) & { return set("predictor_top_p", value); }
    SpeakOptions predictor_top_p(double value) && { return std::move(predictor_top_p(value)); }

    /// Jobs with a higher one go first. Default: 0.
    SpeakOptions &priority(std::int64_t value) & { return set("priority", value); }
    SpeakOptions priority(std::int64_t value) && { return std::move(priority(value)); }

    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    SpeakOptions &temperature(double value) & { return set("temperature", value); }
    SpeakOptions temperature(double value) && { return std::move(temperature(value)); }

    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    SpeakOptions &top_k(std::int64_t value) & { return set("top_k", value); }
    SpeakOptions top_k(std::int64_t value) && { return std::move(top_k(value)); }

    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    SpeakOptions &top_p(double value) & { return set("top_p", value); }
    SpeakOptions top_p(double value) && { return std::move(top_p(value)); }

    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    SpeakOptions &min_p(double value) & { return set("min_p", value); }
    SpeakOptions min_p(double value) && { return std::move(min_p(value)); }

    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    SpeakOptions &repeat_penalty(double value) & { return set("repeat_penalty", value); }
    SpeakOptions repeat_penalty(double value) && { return std::move(repeat_penalty(value)); }

    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    SpeakOptions &frequency_penalty(double value) & { return set("frequency_penalty", value); }
    SpeakOptions frequency_penalty(double value) && { return std::move(frequency_penalty(value)); }

    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    SpeakOptions &presence_penalty(double value) & { return set("presence_penalty", value); }
    SpeakOptions presence_penalty(double value) && { return std::move(presence_penalty(value)); }

    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    SpeakOptions &penalty_window(std::int64_t value) & { return set("penalty_window", value); }
    SpeakOptions penalty_window(std::int64_t value) && { return std::move(penalty_window(value)); }

    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    SpeakOptions &dry_multiplier(double value) & { return set("dry_multiplier", value); }
    SpeakOptions dry_multiplier(double value) && { return std::move(dry_multiplier(value)); }

    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    SpeakOptions &dry_base(double value) & { return set("dry_base", value); }
    SpeakOptions dry_base(double value) && { return std::move(dry_base(value)); }

    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    SpeakOptions &dry_allowed_length(std::int64_t value) & { return set("dry_allowed_length", value); }
    SpeakOptions dry_allowed_length(std::int64_t value) && { return std::move(dry_allowed_length(value)); }

    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    SpeakOptions &dry_sequence_breakers(const Texts &value) & {
        return set("dry_sequence_breakers", OptionValue::list(value));
    }
    SpeakOptions dry_sequence_breakers(const Texts &value) && { return std::move(dry_sequence_breakers(value)); }

    /// Texts that are never written: a token that would complete one is not picked.
    SpeakOptions &banned_texts(const Texts &value) & { return set("banned_texts", OptionValue::list(value)); }
    SpeakOptions banned_texts(const Texts &value) && { return std::move(banned_texts(value)); }

    /// Numbers to add to logits, by token id, such as {"42": -100}.
    SpeakOptions &logit_bias(std::string_view value) & { return set("logit_bias", OptionValue::json(value)); }
    SpeakOptions logit_bias(std::string_view value) && { return std::move(logit_bias(value)); }

    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    SpeakOptions &seed(std::int64_t value) & { return set("seed", value); }
    SpeakOptions seed(std::int64_t value) && { return std::move(seed(value)); }
};

/// Options of transcribing.
class TranscribeOptions : public OptionSet<TranscribeOptions> {
public:
    /// The language that is spoken, as a code such as en or a name such as english. With auto it is detected. Default:
    /// the one that the model's files name, or else auto.
    TranscribeOptions &language(std::string_view value) & { return set("language", value); }
    TranscribeOptions language(std::string_view value) && { return std::move(language(value)); }

    /// Names and other words to expect, as plain text. Default: none.
    TranscribeOptions &prompt(std::string_view value) & { return set("prompt", value); }
    TranscribeOptions prompt(std::string_view value) && { return std::move(prompt(value)); }

    /// Cuts the text into segments with their times. Default: 1 for audio beyond 30 s, or else the model's way.
    TranscribeOptions &timestamps(bool value) & { return set("timestamps", value); }
    TranscribeOptions timestamps(bool value) && { return std::move(timestamps(value)); }

    /// Writes English, whatever language is spoken. Default: the model's way, which is mostly 0.
    TranscribeOptions &translate(bool value) & { return set("translate", value); }
    TranscribeOptions translate(bool value) && { return std::move(translate(value)); }

    /// Gives no words where there is only silence or noise. Default: 1.
    TranscribeOptions &skip_silence(bool value) & { return set("skip_silence", value); }
    TranscribeOptions skip_silence(bool value) && { return std::move(skip_silence(value)); }

    /// The most silence that the model hears after the audio. Less is quicker for a short clip, and can change the
    /// words. Default: as much as fills the model's 30 s.
    TranscribeOptions &padding_ms(std::int64_t value) & { return set("padding_ms", value); }
    TranscribeOptions padding_ms(std::int64_t value) && { return std::move(padding_ms(value)); }

    /// The most tokens for each 30 s of audio. Default: the model's limit.
    TranscribeOptions &max_tokens(std::int64_t value) & { return set("max_tokens", value); }
    TranscribeOptions max_tokens(std::int64_t value) && { return std::move(max_tokens(value)); }

    /// How many channels the samples have, interleaved. They are averaged. Default: 1.
    TranscribeOptions &channels(std::int64_t value) & { return set("channels", value); }
    TranscribeOptions channels(std::int64_t value) && { return std::move(channels(value)); }

    /// Jobs with a higher one go first. Default: 0.
    TranscribeOptions &priority(std::int64_t value) & { return set("priority", value); }
    TranscribeOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

/// Options of listening.
class ListenOptions : public OptionSet<ListenOptions> {
public:
    /// The Model that turns each utterance into a line of text. Default: none.
    ListenOptions &transcriber(const Handle<il_model> &value) & { return set("transcriber", value); }
    ListenOptions transcriber(const Handle<il_model> &value) && { return std::move(transcriber(value)); }

    /// Speech starts when its probability reaches this, and pauses 0.15 below it. Default: 0.5.
    ListenOptions &speech_threshold(double value) & { return set("speech_threshold", value); }
    ListenOptions speech_threshold(double value) && { return std::move(speech_threshold(value)); }

    /// Speech has stopped after a pause this long. Default: 500.
    ListenOptions &pause_ms(std::int64_t value) & { return set("pause_ms", value); }
    ListenOptions pause_ms(std::int64_t value) && { return std::move(pause_ms(value)); }

    /// The language that is spoken, as a code such as en or a name such as english. With auto it is detected. Default:
    /// the one that the model's files name, or else auto.
    ListenOptions &language(std::string_view value) & { return set("language", value); }
    ListenOptions language(std::string_view value) && { return std::move(language(value)); }

    /// Names and other words to expect, as plain text. Default: none.
    ListenOptions &prompt(std::string_view value) & { return set("prompt", value); }
    ListenOptions prompt(std::string_view value) && { return std::move(prompt(value)); }

    /// Cuts the text into segments with their times. Default: 1 for audio beyond 30 s, or else the model's way.
    ListenOptions &timestamps(bool value) & { return set("timestamps", value); }
    ListenOptions timestamps(bool value) && { return std::move(timestamps(value)); }

    /// Writes English, whatever language is spoken. Default: the model's way, which is mostly 0.
    ListenOptions &translate(bool value) & { return set("translate", value); }
    ListenOptions translate(bool value) && { return std::move(translate(value)); }

    /// Gives no words where there is only silence or noise. Default: 1.
    ListenOptions &skip_silence(bool value) & { return set("skip_silence", value); }
    ListenOptions skip_silence(bool value) && { return std::move(skip_silence(value)); }

    /// The most silence that the model hears after the audio. Less is quicker for a short clip, and can change the
    /// words. Default: as much as fills the model's 30 s.
    ListenOptions &padding_ms(std::int64_t value) & { return set("padding_ms", value); }
    ListenOptions padding_ms(std::int64_t value) && { return std::move(padding_ms(value)); }

    /// The most tokens for each 30 s of audio. Default: the model's limit.
    ListenOptions &max_tokens(std::int64_t value) & { return set("max_tokens", value); }
    ListenOptions max_tokens(std::int64_t value) && { return std::move(max_tokens(value)); }

    /// How many channels the samples have, interleaved. They are averaged. Default: 1.
    ListenOptions &channels(std::int64_t value) & { return set("channels", value); }
    ListenOptions channels(std::int64_t value) && { return std::move(channels(value)); }

    /// Jobs with a higher one go first. Default: 0.
    ListenOptions &priority(std::int64_t value) & { return set("priority", value); }
    ListenOptions priority(std::int64_t value) && { return std::move(priority(value)); }
};

}  // namespace inlay
