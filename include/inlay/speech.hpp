// Text that is being spoken.

#pragma once

#include <vector>

#include "generation.hpp"

namespace inlay {

/// A job that speaks. Reading takes output off its stream and never waits. Cancelled, it ends without an error.
class [[nodiscard]] Speech : public Job {
public:
    using Job::Job;

    /// Waits for the end, and gives all the unread samples.
    Result<std::vector<float>> finish() {
        if (auto ended = wait(); !ended) return ended.error();
        return read_samples();
    }

    /// The audio so far: mono, from -1 to 1, at ModelInfo::sample_rate.
    Result<std::vector<float>> read_samples() {
        return detail::Call().drain<std::vector<float>>(il_job_read_floats, raw());
    }
    Result<Span<float>> read_samples_into(Span<float> buffer) {
        return detail::Call().fill<Span<float>>(buffer, il_job_read_floats, raw());
    }

    /// The codes of the frames so far, end to end.
    Result<std::vector<Token>> read_codes() {
        return detail::Call().drain<std::vector<Token>>(il_job_read_tokens, raw());
    }
    Result<Span<Token>> read_codes_into(Span<Token> buffer) {
        return detail::Call().fill<Span<Token>>(buffer, il_job_read_tokens, raw());
    }

    /// How it went, once it has ended. Its `generated_tokens` are frames.
    Result<Summary> summary() const { return detail::summary(raw()); }
};

}  // namespace inlay
