/* Speaking a text. */

#include "harness.h"

enum { FRAMES = 10, FRAME_SAMPLES = 1920, FRAME_CODES = 16 };

/* The case `plain` of speech/gold.json, and the codes of its first frame. */
static const char TEXT[] = "The ferry that links";
static const il_token CODES[FRAME_CODES] = {3, 46, 20, 7, 1, 8, 11, 24, 43, 25, 8, 9, 46, 35, 7, 21};

/* With room for a frame too many. */
static float samples[(FRAMES + 1) * FRAME_SAMPLES];

static il_job speak_plain(il_model model) {
    il_options options = with_int("max_frames", FRAMES);
    il_job job;
    OK(il_options_set_float(options, "temperature", 0, &error));
    OK(il_speak(model, TEXT, IL_NUL_TERMINATED, options, &job, &error));
    return job;
}

static void only_a_model_that_speaks_has_a_sample_rate(il_model model) {
    il_model_info info = {.struct_size = sizeof info};
    OK(il_model_describe(model, &info, &error));
    CHECK(info.sample_rate == 24000);
    OK(il_model_describe(manual.llama, &info, &error));
    CHECK(info.sample_rate == 0);
}

static void the_stream_matches_the_reference(il_model model) {
    il_job job = speak_plain(model);
    il_summary summary = {.struct_size = sizeof summary};
    il_token codes[(FRAMES + 1) * FRAME_CODES];
    size_t count = 0, length = 0;
    int32_t done = 0;
    while (!done && il_job_wait_output(job, -1, &done, &error) == IL_OK) {
        OK(il_job_read_floats(job, samples + count, COUNT(samples) - count, &length, &error));
        count += length;
    }
    CHECK(count == FRAMES * FRAME_SAMPLES && matches_reference(samples, count, speech_folder, "plain.waveform.bin"));
    OK(il_job_read_tokens(job, codes, COUNT(codes), &length, &error));
    CHECK(length == FRAMES * FRAME_CODES && memcmp(codes, CODES, sizeof CODES) == 0);
    OK(il_job_summary(job, &summary, &error));
    CHECK(summary.finish_reason == IL_FINISH_LENGTH && summary.generated_tokens == FRAMES);
    CHECK(result_has(job, "\"sample_rate\":24000"));
    finish(job);
}

static void a_cancelled_job_keeps_its_samples(il_model model) {
    il_job job = speak_plain(model);
    il_summary summary = {.struct_size = sizeof summary};
    uint32_t jobs_left = 1;
    size_t length = 0;
    while (length == 0 && jobs_left > 0 && il_runtime_step(manual.runtime, 20, &jobs_left, &error) == IL_OK) {
        il_job_read_floats(job, samples, 1, &length, &error);
    }
    OK(il_job_cancel(job, &error));
    OK(il_job_summary(job, &summary, &error));
    CHECK(summary.finish_reason == IL_FINISH_CANCELLED && summary.generated_tokens < FRAMES);
    OK(il_job_read_floats(job, samples + 1, COUNT(samples) - 1, &length, &error));
    CHECK(length + 1 == (size_t)summary.generated_tokens * FRAME_SAMPLES);
    CHECK(matches_reference(samples, length + 1, speech_folder, "plain.waveform.bin"));
    finish(job);
}

static void bad_arguments(il_model model) {
    il_job job;
    FAILS(il_speak(model, NULL, 2, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "NULL");
    FAILS(il_speak(model, "Hi", 2, IL_DEFAULTS, NULL, &error), IL_ERR_INVALID_ARGUMENT, "NULL");
    FAILS(il_speak(model, NULL, 0, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "nothing to speak");
    FAILS(il_speak(model, "caf\xc3", 4, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "UTF-8");
    FAILS(il_speak(model, "Hi", 2, with_text("speaker", "eve"), &job, &error), IL_ERR_INVALID_ARGUMENT, "ada");
    FAILS(il_speak(manual.llama, "Hi", 2, IL_DEFAULTS, &job, &error), IL_ERR_UNSUPPORTED, "doesn't speak");
    CHECK(il_speak(model, NULL, 2, IL_DEFAULTS, &job, NULL) == IL_ERR_INVALID_ARGUMENT);
}

static void a_job_outlives_the_handle_of_its_model(il_model model) {
    il_job running, refused = {1};
    OK(il_speak(model, "Hi", 2, with_int("max_frames", 1), &running, &error));
    OK(il_model_release(model, &error));
    FAILS(il_speak(model, "Hi", 2, IL_DEFAULTS, &refused, &error), IL_ERR_INVALID_HANDLE, "released");
    CHECK(refused.id == 0);
    FAILS(il_speak((il_model){0}, "Hi", 2, IL_DEFAULTS, &refused, &error), IL_ERR_INVALID_HANDLE, "none");
    finish(running);
}

void test_speech(void) {
    il_model model = load(manual.runtime, speech_folder);
    only_a_model_that_speaks_has_a_sample_rate(model);
    the_stream_matches_the_reference(model);
    a_cancelled_job_keeps_its_samples(model);
    bad_arguments(model);
    a_job_outlives_the_handle_of_its_model(model);
}
