/* However a session comes to hold some tokens, its logits are the same to the bit. */

#include <math.h>

#include "harness.h"

enum { PART = 20, REST = PROMPT_LENGTH - PART };

/* After the first PART tokens of the prompt, and after all of it. */
static State part, whole;

static void outputs_match_the_reference(il_session session) {
    float hidden[HIDDEN] = {0};
    il_token token = -1;
    size_t length;
    CHECK(whole.count == PROMPT_LENGTH && memcmp(whole.tokens, PROMPT, sizeof PROMPT) == 0);
    CHECK(matches_reference(whole.logits, VOCAB, llama_folder, "last_logits.bin"));
    /* `last_hidden` and `prefill_argmax` of gold.json. */
    OK(il_hidden(session, hidden, HIDDEN, &length, &error));
    CHECK(length == HIDDEN && fabsf(hidden[0] - 1.7284973f) < 1e-4f && fabsf(hidden[1] + 0.2457949f) < 1e-4f);
    OK(il_sample(session, with_int("temperature", 0), &token, &error));
    CHECK(token == 31 && has_state(session, &whole));
}

static void outputs_can_be_all_or_none(void) {
    static float logits[PART][VOCAB];
    il_session session = prompted(background.llama, 0);
    size_t length;
    OK(il_decode(session, PROMPT, PART, with_text("outputs", "all"), &error));
    OK(il_logits(session, &logits[0][0], PART * VOCAB, &length, &error));
    CHECK(length == PART * VOCAB && memcmp(logits[PART - 1], part.logits, sizeof part.logits) == 0);
    OK(il_decode(session, PROMPT, 1, with_text("outputs", "none"), &error));
    FAILS(il_logits(session, NULL, 0, &length, &error), IL_ERR_INVALID_ARGUMENT, "outputs");
}

static void embeddings_stand_in_for_tokens(void) {
    float rows[PART * HIDDEN];
    il_session blocking = prompted(background.llama, 0), async = prompted(manual.llama, 0);
    State expected = part;
    il_job job;
    size_t length;
    for (size_t i = 0; i < PART; i++) {
        expected.tokens[i] = -1;
    }
    OK(il_token_embeddings(background.llama, PROMPT, PART, IL_DEFAULTS, rows, COUNT(rows), &length, &error));
    OK(il_decode_embeds(blocking, rows, PART, IL_DEFAULTS, &error));
    CHECK(has_state(blocking, &expected));
    OK(il_session_rewind(blocking, PART, &error));
    CHECK(has_state(blocking, &expected));

    OK(il_decode_embeds_async(async, rows, PART, IL_DEFAULTS, &job, &error));
    /* The job has not started, so this shows that it has a copy. */
    memset(rows, 0, sizeof rows);
    finish(job);
    CHECK(has_state(async, &expected));
}

static void rewinding(void) {
    il_session session = prompted(background.llama, PROMPT_LENGTH);
    il_job job;
    OK(il_session_rewind(session, PART, &error));
    CHECK(has_state(session, &part));
    OK(il_decode_async(session, PROMPT + PART, REST, IL_DEFAULTS, &job, &error));
    finish(job);
    CHECK(has_state(session, &whole));
    OK(il_session_rewind_async(session, PART, IL_DEFAULTS, &job, &error));
    finish(job);
    CHECK(has_state(session, &part));
    OK(il_session_rewind(session, 0, &error));
    CHECK(state_of(session).count == 0);
}

static void forks_do_not_affect_each_other(void) {
    il_session origin = prompted(background.llama, PART), fork;
    OK(il_session_fork(origin, IL_DEFAULTS, &fork, &error));
    OK(il_decode(origin, PROMPT, 5, IL_DEFAULTS, &error));
    CHECK(has_state(fork, &part));
    OK(il_decode(fork, PROMPT + PART, REST, IL_DEFAULTS, &error));
    CHECK(has_state(fork, &whole));
    OK(il_session_rewind(origin, PART, &error));
    CHECK(has_state(origin, &part));
}

static void restoring_long_short_long(void) {
    il_session session = prompted(background.llama, PART), stranger = prompted(manual.llama, PART);
    il_snapshot early, late;
    OK(il_kv_snapshot(session, IL_DEFAULTS, &early, &error));
    OK(il_decode(session, PROMPT + PART, REST, IL_DEFAULTS, &error));
    OK(il_kv_snapshot(session, IL_DEFAULTS, &late, &error));

    OK(il_kv_restore(session, early, IL_DEFAULTS, &error));
    CHECK(has_state(session, &part));
    OK(il_decode(session, PROMPT, 5, IL_DEFAULTS, &error));
    OK(il_kv_restore(session, late, IL_DEFAULTS, &error));
    CHECK(has_state(session, &whole));
    /* A snapshot holds its logits, so only running the model again shows that its KV cache is intact. */
    OK(il_session_rewind(session, PROMPT_LENGTH - 1, &error));
    OK(il_decode(session, PROMPT + PROMPT_LENGTH - 1, 1, IL_DEFAULTS, &error));
    CHECK(has_state(session, &whole));

    /* The same weights in another runtime. */
    OK(il_kv_restore(stranger, late, IL_DEFAULTS, &error));
    CHECK(has_state(stranger, &whole));
}

static void a_full_context_changes_nothing(il_session longer) {
    il_session session, fork;
    il_snapshot snapshot;
    il_job job;
    OK(il_session_create(background.llama, with_int("context", 64), &session, &error));
    FAILS(il_decode(session, PROMPT, 65, IL_DEFAULTS, &error), IL_ERR_CONTEXT_FULL, "65");
    CHECK(strstr(error.message, "64"));

    OK(il_decode(session, PROMPT, PART, IL_DEFAULTS, &error));
    FAILS(il_decode(session, PROMPT + PART, REST, IL_DEFAULTS, &error), IL_ERR_CONTEXT_FULL, "64");
    OK(il_kv_snapshot(longer, IL_DEFAULTS, &snapshot, &error));
    FAILS(il_kv_restore(session, snapshot, IL_DEFAULTS, &error), IL_ERR_CONTEXT_FULL, "64");
    FAILS(il_session_fork(session, with_int("context", PART - 1), &fork, &error), IL_ERR_CONTEXT_FULL, "19");
    CHECK(has_state(session, &part));

    OK(il_session_fork(session, with_int("context", PART + 2), &fork, &error));
    FAILS(il_chat(fork, "[{\"role\": \"user\", \"content\": \"Is there room for this?\"}]", IL_NUL_TERMINATED,
                  IL_DEFAULTS, &job, &error),
          IL_ERR_CONTEXT_FULL, "22");
    CHECK(has_state(fork, &part));
    OK(il_generate(fork, greedy(10), &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    il_summary summary = {.struct_size = sizeof summary};
    OK(il_job_summary(job, &summary, &error));
    CHECK(summary.finish_reason == IL_FINISH_CONTEXT_FULL && state_of(fork).count == PART + 2);
    CHECK(summary.prompt_tokens == PART && summary.reused_tokens == PART && summary.generated_tokens == 2);
}

void test_session(void) {
    il_session session = prompted(background.llama, PROMPT_LENGTH);
    part = state_of(prompted(background.llama, PART));
    whole = state_of(session);
    outputs_match_the_reference(session);
    outputs_can_be_all_or_none();
    embeddings_stand_in_for_tokens();
    rewinding();
    forks_do_not_affect_each_other();
    restoring_long_short_long();
    a_full_context_changes_nothing(session);
}
