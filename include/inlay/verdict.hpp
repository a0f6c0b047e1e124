// The outcome of verifying guesses.

#pragma once

#include <cstddef>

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
    Verdict verdict;
    auto called = detail::Call().run(il_job_verdict, raw(), &verdict.last, &verdict.next);
    if (!called) return called.error();
    return verdict;
}

}  // namespace inlay
