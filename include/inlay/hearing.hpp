// Audio that is being transcribed, or listened to.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "generation.hpp"

namespace inlay {

/// A job that transcribes. Reading takes output off its stream and never waits. Cancelled, it ends without an error.
/// result_json() has the language, and the segments with their times.
class [[nodiscard]] Transcription : public Job {
public:
    using Job::Job;

    /// Waits for the end, and gives all the unread words.
    Result<std::string> finish() {
        if (auto ended = wait(); !ended) return ended.error();
        return read_text();
    }

    /// The words so far, which come for 30 s of audio at a time. Give a buffer at least 4 bytes.
    Result<std::string> read_text() { return detail::Call().drain<std::string>(il_job_read_text, raw()); }
    Result<std::string_view> read_text_into(Span<char> buffer) {
        return detail::Call().fill<std::string_view>(buffer, il_job_read_text, raw());
    }

    /// How it went, once it has ended.
    Result<Summary> summary() const { return detail::summary(raw()); }
};

/// A job that hears audio as it is pushed, until end() or cancel(). Nothing here waits.
class [[nodiscard]] Listening : public Job {
public:
    using Job::Job;

    /// Copies more samples from -1 to 1. It fails with ErrorCode::busy if more than 30 s would wait to be heard.
    Result<void> push(Span<const float> samples) {
        return detail::Call().run(il_job_push_audio, raw(), samples.data(), samples.size(), 0);
    }
    /// Says that no more will come. The job ends once it has heard what it has.
    Result<void> end() {
        return detail::Call().run(il_job_push_audio, raw(), static_cast<const float *>(nullptr), std::size_t{0}, 1);
    }

    /// Seconds from the first sample: when speech started, when it stopped, when it started again, and so on.
    Result<std::vector<float>> read_times() {
        return detail::Call().drain<std::vector<float>>(il_job_read_floats, raw());
    }
    Result<Span<float>> read_times_into(Span<float> buffer) {
        return detail::Call().fill<Span<float>>(buffer, il_job_read_floats, raw());
    }

    /// With a transcriber, a line for each utterance. It is empty if that had no words.
    Result<std::string> read_text() { return detail::Call().drain<std::string>(il_job_read_text, raw()); }
    Result<std::string_view> read_text_into(Span<char> buffer) {
        return detail::Call().fill<std::string_view>(buffer, il_job_read_text, raw());
    }
};

}  // namespace inlay
