/* A bad handle is an error, and good ones can be released in any order. */

#include "harness.h"

#define INVALID(call, words) FAILS(call, IL_ERR_INVALID_HANDLE, words)

static void none_can_only_be_released(void) {
    OK(il_options_release((il_options){0}, &error));
    OK(il_runtime_release((il_runtime){0}, &error));
    OK(il_model_release((il_model){0}, &error));
    OK(il_session_release((il_session){0}, &error));
    OK(il_snapshot_release((il_snapshot){0}, &error));
    OK(il_job_release((il_job){0}, &error));
    INVALID(il_decode((il_session){0}, PROMPT, 1, IL_DEFAULTS, &error), "none");
    INVALID(il_options_set_int(IL_DEFAULTS, "seed", 1, &error), "none");
}

static void invented_and_wrong_kind(void) {
    il_session not_a_session = {background.llama.id};
    il_model_info info = {.struct_size = sizeof info};
    INVALID(il_job_cancel((il_job){12345}, &error), "never");
    INVALID(il_runtime_release((il_runtime){UINT64_MAX}, &error), "never");
    INVALID(il_decode(not_a_session, PROMPT, 1, IL_DEFAULTS, &error), "il_model");
    INVALID(il_session_release(not_a_session, &error), "il_model");
    OK(il_model_describe(background.llama, &info, &error));
}

static void stale_and_released_twice(void) {
    il_session stale = prompted(background.llama, 0), fresh;
    il_options options;
    OK(il_session_release(stale, &error));
    fresh = prompted(background.llama, 0);
    CHECK(fresh.id != stale.id);
    INVALID(il_decode(stale, PROMPT, 1, IL_DEFAULTS, &error), "released");
    INVALID(il_session_release(stale, &error), "released");

    OK(il_options_create(&options, &error));
    OK(il_options_release(options, &error));
    INVALID(il_decode(fresh, PROMPT, 1, options, &error), "released");
    INVALID(il_options_release(options, &error), "released");
}

static void a_failed_call_gives_none(void) {
    il_session session = {1};
    il_job job = {1};
    INVALID(il_session_create((il_model){0}, IL_DEFAULTS, &session, &error), "none");
    INVALID(il_generate(session, IL_DEFAULTS, &job, &error), "none");
    CHECK(session.id == 0 && job.id == 0);
}

static void each_outlives_what_it_came_from(void) {
    il_model model = load(manual.runtime, llama_folder);
    il_session first = prompted(model, 4), second = prompted(model, 0);
    State expected = state_of(first);
    il_snapshot snapshot;
    il_job job;

    OK(il_model_release(model, &error));
    INVALID(il_model_release(model, &error), "released");
    OK(il_kv_snapshot(first, IL_DEFAULTS, &snapshot, &error));
    OK(il_session_release(first, &error));
    OK(il_kv_restore(second, snapshot, IL_DEFAULTS, &error));
    OK(il_snapshot_release(snapshot, &error));
    INVALID(il_snapshot_release(snapshot, &error), "released");
    CHECK(has_state(second, &expected));

    OK(il_generate(second, greedy(3), &job, &error));
    OK(il_session_release(second, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    CHECK(result_has(job, "\"finish_reason\":\"length\""));
    OK(il_job_release(job, &error));
    INVALID(il_job_release(job, &error), "released");
}

static void the_runtime_takes_everything_but_options(void) {
    il_runtime runtime = new_runtime("background", 2);
    il_model model = load(runtime, llama_folder);
    il_session session = prompted(model, 4);
    il_options options = greedy(CONTEXT);
    il_snapshot snapshot;
    il_job job;
    OK(il_kv_snapshot(session, IL_DEFAULTS, &snapshot, &error));
    OK(il_generate(session, options, &job, &error));

    OK(il_runtime_release(runtime, &error));
    INVALID(il_job_wait(job, -1, NULL, &error), "runtime");
    INVALID(il_job_release(job, &error), "runtime");
    INVALID(il_snapshot_release(snapshot, &error), "runtime");
    INVALID(il_session_release(session, &error), "runtime");
    INVALID(il_model_release(model, &error), "runtime");
    INVALID(il_runtime_release(runtime, &error), "released");
    OK(il_options_set_int(options, "seed", 1, &error));
}

void test_handles(void) {
    none_can_only_be_released();
    invented_and_wrong_kind();
    stale_and_released_twice();
    a_failed_call_gives_none();
    each_outlives_what_it_came_from();
    the_runtime_takes_everything_but_options();
}
