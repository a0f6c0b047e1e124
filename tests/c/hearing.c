/* Transcribing audio, and listening to it. */

#include <math.h>

#include "harness.h"

enum { RATE = 16000 };

/* The case `plain` of whisper/gold.json. */
static const char TEXT[] = "xfff..xppxpppppjjxppyyj";
static float samples[RATE];

static void make_sound(void) {
    int64_t i;
    for (i = 0; i < RATE; i++) {
        samples[i] = (float)((i * i / 997 % 200 - 100) * ((i / 3000 + 1) % 3)) / 256;
    }
}

static void the_words_match_the_reference(il_model model) {
    il_summary summary = {.struct_size = sizeof summary};
    char text[64];
    size_t length;
    il_job job;
    OK(il_transcribe(model, samples, RATE, RATE, with_text("language", "en"), &job, &error));
    /* The job has its own copy. */
    memset(samples, 0, sizeof samples);
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_text(job, text, sizeof text, &length, &error));
    CHECK(length == strlen(TEXT) && memcmp(text, TEXT, length) == 0);
    OK(il_job_summary(job, &summary, &error));
    CHECK(summary.finish_reason == IL_FINISH_EOS && summary.generated_tokens == 23);
    CHECK(result_has(job, "\"language\":\"en\"") && result_has(job, "\"start\":0.0,\"end\":1.0"));
    finish(job);

    OK(il_transcribe(model, samples, RATE, 44100, with_int("channels", 2), &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    CHECK(result_has(job, "\"text\":\"\""));
    finish(job);
}

static void a_cancelled_job_ends_well(il_model model) {
    il_summary summary = {.struct_size = sizeof summary};
    il_job job;
    OK(il_transcribe(model, samples, RATE, RATE, IL_DEFAULTS, &job, &error));
    OK(il_job_cancel(job, &error));
    OK(il_job_summary(job, &summary, &error));
    CHECK(summary.finish_reason == IL_FINISH_CANCELLED);
    finish(job);
}

static void bad_arguments(il_model model) {
    const float broken[] = {0, NAN};
    il_job job;
    FAILS(il_transcribe(model, NULL, 2, RATE, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "NULL");
    FAILS(il_transcribe(model, NULL, 0, RATE, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "no samples");
    FAILS(il_transcribe(model, broken, 2, RATE, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "1 is NaN");
    FAILS(il_transcribe(model, samples, 2, 0, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT, "sample_rate");
    FAILS(il_transcribe(manual.llama, samples, 2, RATE, IL_DEFAULTS, &job, &error), IL_ERR_UNSUPPORTED, "transcribe");
}

/* The times are the first of silero/gold.json. */
static void pushed_audio_gives_times_and_lines(il_model transcriber) {
    il_model detector = load(manual.runtime, silero_folder);
    il_options options = with_int("pause_ms", 0);
    char text[256];
    float times[64];
    size_t count, length, lines = 0;
    il_job job;
    OK(il_options_set_handle(options, "transcriber", transcriber.id, &error));
    OK(il_options_set_int(options, "max_tokens", 2, &error));
    OK(il_listen(detector, RATE, options, &job, &error));
    OK(il_job_push_audio(job, samples, 999, 0, &error));
    OK(il_job_push_audio(job, samples + 999, RATE - 999, 1, &error));
    FAILS(il_job_push_audio(job, NULL, 0, 0, &error), IL_ERR_INVALID_ARGUMENT, "last audio");
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_floats(job, times, COUNT(times), &count, &error));
    CHECK(count >= 2 && (int)(times[0] * 1000 + 0.5f) == 0 && (int)(times[1] * 1000 + 0.5f) == 384);
    OK(il_job_read_text(job, text, sizeof text, &length, &error));
    while (length > 0) {
        lines += text[--length] == '\n';
    }
    CHECK(2 * lines == count);
    finish(job);
    FAILS(il_listen(transcriber, RATE, IL_DEFAULTS, &job, &error), IL_ERR_UNSUPPORTED, "doesn't detect");
    OK(il_model_release(detector, &error));
}

void test_hearing(void) {
    il_model model = load(manual.runtime, whisper_folder);
    make_sound();
    a_cancelled_job_ends_well(model);
    bad_arguments(model);
    pushed_audio_gives_times_and_lines(model);
    the_words_match_the_reference(model);
    OK(il_model_release(model, &error));
}
