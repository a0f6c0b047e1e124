/* Stepping, waiting for and cancelling jobs. */

#define _XOPEN_SOURCE 700

#include <time.h>

#include "harness.h"

enum { MAX_STEPS = 10000 };

static void manual_jobs_advance_only_when_stepped(int64_t threads) {
    const struct timespec pause = {.tv_nsec = 50 * 1000 * 1000};
    il_runtime runtime = new_runtime("manual", threads);
    il_session session = prompted(load(runtime, llama_folder), 0);
    il_status status = IL_OK;
    il_job job;
    uint32_t jobs_left = 1;
    int32_t done = -1;
    float progress = -1;

    OK(il_decode_async(session, PROMPT, 8, IL_DEFAULTS, &job, &error));
    nanosleep(&pause, NULL);
    OK(il_job_wait(job, 0, &done, &error));
    OK(il_job_progress(job, &progress, &error));
    CHECK(done == 0 && progress == 0 && state_of(session).count == 0);

    for (int step = 0; step < MAX_STEPS && status == IL_OK && jobs_left > 0; step++) {
        status = il_runtime_step(runtime, 1000, &jobs_left, &error);
    }
    OK(status);
    OK(il_job_wait(job, 0, &done, &error));
    OK(il_job_progress(job, &progress, &error));
    CHECK(jobs_left == 0 && done == 1 && progress == 1 && state_of(session).count == 8);
    OK(il_runtime_release(runtime, &error));
}

static void a_session_runs_one_job_at_a_time(void) {
    il_session session = prompted(manual.llama, 4), fork;
    State before = state_of(session);
    il_snapshot snapshot;
    il_job job, second;
    size_t length;

    OK(il_generate(session, greedy(2), &job, &error));
    OK(il_kv_snapshot(session, IL_DEFAULTS, &snapshot, &error));
    OK(il_session_fork(session, IL_DEFAULTS, &fork, &error));
    FAILS(il_decode(session, PROMPT, 1, IL_DEFAULTS, &error), IL_ERR_BUSY, "job");
    FAILS(il_generate(session, IL_DEFAULTS, &second, &error), IL_ERR_BUSY, "job");
    FAILS(il_say(session, "user", "Hi", 2, IL_DEFAULTS, &second, &error), IL_ERR_BUSY, "job");
    FAILS(il_session_rewind(session, 0, &error), IL_ERR_BUSY, "job");
    FAILS(il_kv_restore(session, snapshot, IL_DEFAULTS, &error), IL_ERR_BUSY, "job");
    FAILS(il_job_result(job, NULL, 0, &length, &error), IL_ERR_BUSY, "job");
    CHECK(has_state(session, &before));

    finish(job);
    CHECK(state_of(session).count == 4 + 2 && has_state(fork, &before));
}

static void a_cancelled_decode_changes_nothing(void) {
    il_session session = prompted(manual.llama, 4);
    State before = state_of(session);
    il_job job;
    int32_t done = 0;
    OK(il_decode_async(session, PROMPT, PROMPT_LENGTH, IL_DEFAULTS, &job, &error));
    OK(il_job_cancel(job, &error));
    FAILS(il_job_wait(job, 0, &done, &error), IL_ERR_CANCELLED, "cancel");
    CHECK(done == 1 && has_state(session, &before));

    /* Releasing cancels too. */
    OK(il_session_rewind_async(session, 2, IL_DEFAULTS, &job, &error));
    OK(il_job_release(job, &error));
    CHECK(has_state(session, &before));
    OK(il_decode(session, PROMPT, 1, IL_DEFAULTS, &error));
}

static void a_cancelled_generation_keeps_what_it_streamed(void) {
    il_session session = prompted(manual.llama, 4), fresh = prompted(manual.llama, 4);
    il_token tokens[MAX_HELD];
    il_job job, next;
    State expected;
    size_t count = 0;

    OK(il_generate(session, greedy(CONTEXT), &job, &error));
    for (int wait = 0; wait < 3; wait++) {
        OK(il_job_wait_output(job, -1, NULL, &error));
    }
    OK(il_job_cancel(job, &error));
    OK(il_job_wait(job, 0, NULL, &error));
    CHECK(result_has(job, "\"finish_reason\":\"cancelled\""));
    OK(il_job_read_tokens(job, tokens, MAX_HELD, &count, &error));
    OK(il_decode(fresh, tokens, count, IL_DEFAULTS, &error));
    expected = state_of(fresh);
    CHECK(has_state(session, &expected));

    /* A late cancel must not hit the session's next job. */
    OK(il_generate(session, greedy(2), &next, &error));
    OK(il_job_cancel(job, &error));
    finish(next);
    CHECK(state_of(session).count == expected.count + 2);
}

static void nothing_advances_while_it_is_paused(void) {
    il_session session = prompted(manual.llama, 4);
    il_job job;
    int32_t done = 1;
    OK(il_generate(session, greedy(2), &job, &error));
    OK(il_runtime_pause(manual.runtime, &error));
    OK(il_job_wait(job, 20, &done, &error));
    CHECK(done == 0);
    OK(il_job_pause(job, &error));
    OK(il_runtime_resume(manual.runtime, &error));
    OK(il_job_wait(job, 20, &done, &error));
    CHECK(done == 0 && state_of(session).count == 4);
    OK(il_job_resume(job, &error));
    finish(job);
}

static void watching_does_no_work_and_misses_no_news(void) {
    il_session session = prompted(manual.llama, 4);
    il_job job;
    uint64_t seen = 0, before;
    int32_t done = 1;
    OK(il_generate(session, greedy(2), &job, &error));
    OK(il_runtime_watch(manual.runtime, 0, &seen, &error));
    before = seen;
    OK(il_runtime_watch(manual.runtime, 20, &seen, &error));
    OK(il_job_wait(job, 0, &done, &error));
    CHECK(seen == before && done == 0 && state_of(session).count == 4);
    /* It came before the call, which must not sleep through it. */
    OK(il_job_cancel(job, &error));
    OK(il_runtime_watch(manual.runtime, -1, &seen, &error));
    CHECK(seen != before);
    FAILS(il_runtime_watch(manual.runtime, 0, NULL, &error), IL_ERR_INVALID_ARGUMENT, "seen");
    FAILS(il_runtime_watch(manual.runtime, -2, &seen, &error), IL_ERR_INVALID_ARGUMENT, "timeout_ms");
}

static void one_thread_watches_many_jobs_to_their_ends(void) {
    il_job jobs[4];
    uint64_t seen = 0;
    for (size_t i = 0; i < COUNT(jobs); i++) {
        OK(il_generate(prompted(background.llama, 4 + i), greedy(2 + 3 * (int64_t)i), &jobs[i], &error));
    }
    for (size_t i = 0; i < COUNT(jobs); i++) {
        int32_t done = 0;
        while (il_job_wait(jobs[i], 0, &done, &error) == IL_OK && !done) {
            il_runtime_watch(background.runtime, -1, &seen, &error);
        }
        CHECK(result_has(jobs[i], "\"finish_reason\":\"length\""));
    }
}

void test_jobs(void) {
    watching_does_no_work_and_misses_no_news();
    one_thread_watches_many_jobs_to_their_ends();
    nothing_advances_while_it_is_paused();
    manual_jobs_advance_only_when_stepped(1);
    manual_jobs_advance_only_when_stepped(2);
    a_session_runs_one_job_at_a_time();
    a_cancelled_decode_changes_nothing();
    a_cancelled_generation_keeps_what_it_streamed();
}
