// Audio that is being transcribed.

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

}  // namespace inlay
