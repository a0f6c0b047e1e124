/* Transcribing audio. */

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

void test_hearing(void) {
    il_model model = load(manual.runtime, whisper_folder);
    make_sound();
    a_cancelled_job_ends_well(model);
    bad_arguments(model);
    the_words_match_the_reference(model);
    OK(il_model_release(model, &error));
}
