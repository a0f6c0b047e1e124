// Results, with exceptions and without.

#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "harness.hpp"

Session session_from_guest(const Model &model);
void insist_in_guest(const Result<void> &result);

// Runs it in a child process.
inline bool aborts_saying(const char *words, void (*action)()) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        action();
        _exit(0);
    }
    close(ends[1]);
    int status = 0;
    waitpid(child, &status, 0);
    char said[512] = {};
    bool has_spoken = read(ends[0], said, sizeof said - 1) > 0;
    close(ends[0]);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && has_spoken && has(said, words);
}

TEST(a_result_holds_a_value_or_an_error) {
    const Result<std::string> good("ab"s), bad(Error(ErrorCode::io, "no disk"));
    CHECK(good && good.value() == "ab" && *good == "ab" && good->size() == 2 && good.error().code() == ErrorCode::ok);
    CHECK(!bad && bad.error().to_string() == "IL_ERR_IO: no disk");
    CHECK(good.value_or("c") == "ab" && bad.value_or("c") == "c" && Model().cache_bytes().value_or(7) == 7);
    CHECK(Result<bool>(false).has_value());
}

TEST(a_failed_result_is_never_read) {
    CHECK(aborts_saying("IL_ERR_INVALID_HANDLE", [] { (void)Model().info()->layers; }));
    CHECK(aborts_saying("IL_ERR_BUSY: later", [] { insist_in_guest(Error(ErrorCode::busy, "later")); }));
    CHECK(aborts_saying("IL_ERR_INVALID_HANDLE", [] { session_from_guest(Model()); }));
}

TEST(objects_pass_between_units_of_both_sorts) {
    Fixture fixture;
    Session session = session_from_guest(fixture.llama);
    OK(session.decode(prompt()));
    CHECK(has_gold_logits(session));
}

#ifdef __cpp_exceptions
TEST(value_throws_though_another_unit_aborts) {
    int caught = 0;
    for (auto action : {+[] { Model().session().value(); }, +[] { Job().wait().value(); }}) {
        try {
            action();
        } catch (const Exception &exception) {
            CHECK(exception.error().code() == ErrorCode::invalid_handle);
            CHECK(exception.what() == exception.error().to_string());
            caught++;
        }
    }
    CHECK(caught == 2);
}
#endif
