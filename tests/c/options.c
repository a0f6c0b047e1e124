/* Options are checked and copied by the call that takes them. */

#include <math.h>

#include "harness.h"

static void refusals_name_the_cause(il_session session) {
    il_runtime runtime;
    il_session fork;
    il_snapshot snapshot;
    il_token token;
    il_job job;
    const il_status refused = IL_ERR_INVALID_ARGUMENT;

    FAILS(il_sample(session, with_float("temprature", 1), &token, &error), refused, "`temperature`");
    FAILS(il_kv_snapshot(session, with_int("seed", 1), &snapshot, &error), refused, "seed");
    FAILS(il_sample(session, with_text("temperature", "hot"), &token, &error), refused, "temperature");
    FAILS(il_generate(session, with_float("max_tokens", 1.5), &job, &error), refused, "integer");
    FAILS(il_sample(session, with_float("top_p", 1.5), &token, &error), refused, "from 0 to 1");
    FAILS(il_sample(session, with_float("temperature", NAN), &token, &error), refused, "NaN");
    FAILS(il_generate(session, with_int("ignore_eos", 2), &job, &error), refused, "0 or 1");
    FAILS(il_runtime_create(with_text("drive", "sideways"), &runtime, &error), refused, "background, manual");
    FAILS(il_runtime_create(with_int("threads", 0), &runtime, &error), refused, "threads");
    FAILS(il_session_create(background.llama, with_int("context", 1LL << 40), &fork, &error), refused, "context");
    FAILS(il_session_fork(session, with_int("context", 0), &fork, &error), refused, "context");
}

static void the_last_value_counts_and_an_integer_serves_as_a_float(il_session session) {
    il_options options = with_text("temperature", "hot");
    il_token as_integer = -1, as_float = -2;
    OK(il_options_set_int(options, "temperature", 0, &error));
    OK(il_sample(session, options, &as_integer, &error));
    OK(il_sample(session, with_float("temperature", 0), &as_float, &error));
    CHECK(as_integer == as_float);
}

static void json(il_session session) {
    il_options options = with_int("temperature", 0);
    il_token token = -1;
    OK(il_options_set_json(options, "logit_bias", "{\"42\": 100}", IL_NUL_TERMINATED, &error));
    OK(il_sample(session, options, &token, &error));
    CHECK(token == 42);
    OK(il_options_set_json(options, "logit_bias", "{\"42\":", IL_NUL_TERMINATED, &error));
    FAILS(il_sample(session, options, &token, &error), IL_ERR_INVALID_ARGUMENT, "logit_bias");
    OK(il_options_set_json(options, "logit_bias", "{\"401\": 1}", IL_NUL_TERMINATED, &error));
    FAILS(il_sample(session, options, &token, &error), IL_ERR_INVALID_ARGUMENT, "401");
}

static void lists_fit_only_keys_that_take_them(il_session session) {
    il_options options = with_int("seed", 1);
    FAILS(il_options_add_text(options, "seed", "2", 1, &error), IL_ERR_INVALID_ARGUMENT, "seed");
    options = with_text("outputs", "all");
    OK(il_options_add_text(options, "outputs", "last", 4, &error));
    FAILS(il_decode(session, PROMPT, 1, options, &error), IL_ERR_INVALID_ARGUMENT, "outputs");
}

static void a_job_has_its_own_copy(void) {
    il_session session = prompted(manual.llama, 4);
    il_options options = greedy(2);
    il_job job;
    OK(il_generate(session, options, &job, &error));
    OK(il_options_set_int(options, "max_tokens", 9, &error));
    release_scratch_options();
    finish(job);
    CHECK(state_of(session).count == 4 + 2);
}

void test_options(void) {
    il_session session = prompted(background.llama, 4);
    State before = state_of(session);
    refusals_name_the_cause(session);
    the_last_value_counts_and_an_integer_serves_as_a_float(session);
    json(session);
    lists_fit_only_keys_that_take_them(session);
    CHECK(has_state(session, &before));
    a_job_has_its_own_copy();
}
