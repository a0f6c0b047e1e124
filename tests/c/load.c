/* Loading models, and failing to. */

#define _XOPEN_SOURCE 700

#include <time.h>

#include "harness.h"

static void a_missing_folder_is_named(void) {
    const char *folder = "no such földer";
    il_model model = {1};
    il_job job;
    il_status status;
    FAILS(il_model_load(background.runtime, folder, IL_DEFAULTS, &model, &error), IL_ERR_IO, folder);
    CHECK(model.id == 0);

    /* The error may come at once, or from the job. */
    status = il_model_load_async(background.runtime, folder, IL_DEFAULTS, &job, &error);
    if (status == IL_OK) {
        FAILS(il_job_wait(job, -1, NULL, &error), IL_ERR_IO, folder);
        status = il_job_take_model(job, &model, &error);
    }
    FAILS(status, IL_ERR_IO, folder);
}

/* Loads a folder that holds only this config.json. */
static il_status load_config(const char *json) {
    FILE *file = fopen("config.json", "w");
    il_model model;
    il_status status;
    CHECK(file != NULL && fputs(json, file) >= 0 && fclose(file) == 0);
    status = il_model_load(background.runtime, ".", IL_DEFAULTS, &model, &error);
    CHECK(remove("config.json") == 0);
    return status;
}

static void a_bad_config_is_explained(void) {
    FAILS(load_config("{\"model_type\": \"abacus\"}"), IL_ERR_UNSUPPORTED, "abacus");
    FAILS(load_config("{\"model_type\": "), IL_ERR_BAD_MODEL, "config.json");
}

static void an_async_load_gives_its_model_once(void) {
    State expected = state_of(prompted(manual.llama, 4));
    il_model model, again;
    il_job job;
    float progress = 0;
    OK(il_model_load_async(manual.runtime, llama_folder, with_text("precision", "exact"), &job, &error));
    FAILS(il_job_take_model(job, &model, &error), IL_ERR_BUSY, "");
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_progress(job, &progress, &error));
    CHECK(progress == 1);
    OK(il_job_take_model(job, &model, &error));
    FAILS(il_job_take_model(job, &again, &error), IL_ERR_INVALID_ARGUMENT, "model");
    OK(il_job_release(job, &error));
    CHECK(has_state(prompted(model, 4), &expected));
}

static void a_cancelled_load_has_no_model(void) {
    il_model model;
    il_job job;
    OK(il_model_load_async(manual.runtime, llama_folder, IL_DEFAULTS, &job, &error));
    OK(il_job_cancel(job, &error));
    FAILS(il_job_take_model(job, &model, &error), IL_ERR_CANCELLED, "cancel");
}

static void the_runtime_can_go_during_a_load(const char *drive, int64_t threads) {
    /* Each round gets further. With manual drive it is the step that does. */
    for (uint32_t delay_us = 1; delay_us <= 4096; delay_us *= 8) {
        const struct timespec delay = {.tv_nsec = delay_us * 1000L};
        il_runtime runtime = new_runtime(drive, threads);
        il_job job;
        OK(il_model_load_async(runtime, llama_folder, IL_DEFAULTS, &job, &error));
        nanosleep(&delay, NULL);
        OK(il_runtime_step(runtime, delay_us, NULL, &error));
        OK(il_runtime_release(runtime, &error));
        FAILS(il_job_wait(job, -1, NULL, &error), IL_ERR_INVALID_HANDLE, "runtime");
    }
}

void test_load(void) {
    a_missing_folder_is_named();
    a_bad_config_is_explained();
    an_async_load_gives_its_model_once();
    a_cancelled_load_has_no_model();
    the_runtime_can_go_during_a_load("background", 2);
    the_runtime_can_go_during_a_load("manual", 2);
    the_runtime_can_go_during_a_load("manual", 1);
}
