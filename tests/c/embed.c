/* Embedding texts. */

#include <math.h>

#include "harness.h"

enum { TEXT_COUNT = 3, FLOATS = TEXT_COUNT * DIMENSIONS };

/* The first cases of tiny-bert/embeddings.json. */
static const char *const TEXTS[TEXT_COUNT] = {
    "",
    "The ferry stops running in October.",
    "Boat service across the river will end this autumn.",
};

static void blocking_and_async_match_the_reference(void) {
    const size_t lengths[TEXT_COUNT] = {0, strlen(TEXTS[1]), IL_NUL_TERMINATED};
    float blocking[FLOATS] = {0}, async[FLOATS] = {0};
    int32_t token_counts[TEXT_COUNT] = {0};
    il_job job;
    size_t length;

    OK(il_embed(background.bert, TEXTS, NULL, TEXT_COUNT, IL_DEFAULTS, blocking, FLOATS, &length, token_counts,
                &error));
    CHECK(length == FLOATS && matches_reference(blocking, FLOATS, bert_folder, "vectors.bin"));
    CHECK(token_counts[0] == 2 && token_counts[1] == 23 && token_counts[2] == 25);

    OK(il_embed_async(background.bert, TEXTS, lengths, TEXT_COUNT, IL_DEFAULTS, &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_floats(job, async, 7, &length, &error));
    CHECK(length == 7);
    OK(il_job_read_floats(job, async + 7, FLOATS - 7, &length, &error));
    CHECK(length == FLOATS - 7 && memcmp(async, blocking, sizeof async) == 0);
    CHECK(result_has(job, "\"dimensions\":40") && result_has(job, "\"token_counts\":[2,23,25]"));
}

static void a_shortened_vector_is_normalised(void) {
    il_options options = with_int("dimensions", 2);
    float vector[2] = {0};
    size_t length;
    OK(il_options_set_int(options, "normalize", 1, &error));
    OK(il_embed(background.bert, TEXTS + 1, NULL, 1, options, vector, 2, &length, NULL, &error));
    CHECK(length == 2 && fabsf(vector[0] * vector[0] + vector[1] * vector[1] - 1) < 1e-5f);
}

static void a_long_text_is_cut_or_refused(void) {
    char commas[61] = "";
    const char *text = memset(commas, ',', 60);
    float vector[DIMENSIONS];
    int32_t tokens = 0;
    size_t length;
    OK(il_embed(background.bert, &text, NULL, 1, IL_DEFAULTS, vector, DIMENSIONS, &length, &tokens, &error));
    CHECK(tokens == 60 + 2);
    FAILS(il_embed(background.bert, &text, NULL, 1, with_int("truncate", 0), vector, DIMENSIONS, &length, NULL, &error),
          IL_ERR_CONTEXT_FULL, "48");
}

void test_embed(void) {
    blocking_and_async_match_the_reference();
    a_shortened_vector_is_normalised();
    a_long_text_is_cut_or_refused();
}
