/* Planning, measuring and guarding memory, and looking inside a model. */

#include "harness.h"

static void the_plan_is_what_a_model_takes(void) {
    il_runtime runtime = new_runtime("manual", 1);
    il_plan plan = {.struct_size = sizeof plan};
    il_options options = with_int("guards", 1);
    uint64_t used = 0, cache = 0;
    il_model model;
    il_job job;
    OK(il_model_load(runtime, llama_folder, options, &model, &error));
    OK(il_options_set_int(options, "threads", 1, &error));
    OK(il_model_plan(llama_folder, IL_BACKEND_CPU, options, &plan, &error));
    OK(il_runtime_memory_bytes(runtime, &used, &error));
    CHECK(used == plan.weight_bytes + plan.activation_bytes && plan.context == CONTEXT && plan.state_bytes == 0);
    FAILS(il_model_plan(llama_folder, 0, IL_DEFAULTS, &plan, &error), IL_ERR_INVALID_ARGUMENT, "IL_BACKEND_CPU");

    OK(il_model_warm_up(model, IL_DEFAULTS, &error));
    OK(il_model_warm_up_async(model, IL_DEFAULTS, &job, &error));
    finish(job);
    prompted(model, 33);
    OK(il_model_cache_bytes(model, &cache, &error));
    CHECK(cache == 64 * plan.kv_bytes_per_token);
    OK(il_model_check_guards(model, &error));
    FAILS(il_model_check_guards(manual.llama, &error), IL_ERR_INVALID_ARGUMENT, "guards");
    OK(il_runtime_release(runtime, &error));
}

static void a_trace_has_a_row_for_each_layer(void) {
    il_session session = prompted(manual.llama, 2);
    float trace[2 * HIDDEN];
    size_t length = 0;
    FAILS(il_trace(session, trace, COUNT(trace), &length, &error), IL_ERR_INVALID_ARGUMENT, "`trace`");
    OK(il_decode(session, PROMPT, 2, with_int("trace", 1), &error));
    OK(il_trace(session, trace, COUNT(trace), &length, &error));
    CHECK(length == COUNT(trace) && memcmp(trace, trace + HIDDEN, sizeof trace / 2) != 0);
}

void test_memory(void) {
    the_plan_is_what_a_model_takes();
    a_trace_has_a_row_for_each_layer();
}
