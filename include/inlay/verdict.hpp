// The outcome of verifying guesses.

#pragma once

#include <cstddef>
#include <cstdlib>
#include <string>

#include "job.hpp"

namespace inlay {

/// How far Session::verify_guesses() followed the guesses.
struct Verdict {
    /// The index of the last token that was appended.
    std::size_t last = 0;
    /// The token that was picked to follow it. It is not appended: pass it first in the next call.
    Token next = 0;
};

template <>
inline Result<Verdict> Pending<Verdict>::take() {
    // A job gives `last` only in its JSON.
    auto json = result_json();
    if (!json) return json.error();
    std::size_t last = json->find("\"last\":"), next = json->find("\"next\":");
    if (last == std::string::npos || next == std::string::npos) {
        return Error(ErrorCode::invalid_argument, "the job has no verdict: it must come from verify_guesses_async()");
    }
    auto number = [&](std::size_t key) { return std::strtol(json->c_str() + json->find(':', key) + 1, nullptr, 10); };
    return Verdict{static_cast<std::size_t>(number(last)), static_cast<Token>(number(next))};
}

}  // namespace inlay
