/* A bad argument is refused with its cause, and changes nothing. */

#include <math.h>

#include "harness.h"

#define REFUSED(call, words) FAILS(call, IL_ERR_INVALID_ARGUMENT, words)

static void null_inputs(il_session session) {
    const char *no_text = NULL;
    il_model model;
    il_job job;
    float floats[DIMENSIONS];
    size_t length;
    REFUSED(il_options_set_int(with_int("seed", 1), NULL, 1, &error), "NULL");
    REFUSED(il_options_set_text(with_int("seed", 1), "stop", NULL, 3, &error), "NULL");
    REFUSED(il_model_load(background.runtime, NULL, IL_DEFAULTS, &model, &error), "NULL");
    REFUSED(il_tokenize(background.llama, NULL, IL_NUL_TERMINATED, IL_DEFAULTS, NULL, 0, &length, &error), "NULL");
    REFUSED(il_decode(session, NULL, 1, IL_DEFAULTS, &error), "NULL");
    REFUSED(il_decode_embeds(session, NULL, 1, IL_DEFAULTS, &error), "NULL");
    REFUSED(il_say(session, NULL, "Hi", 2, IL_DEFAULTS, &job, &error), "NULL");
    REFUSED(il_embed(background.bert, NULL, NULL, 1, IL_DEFAULTS, floats, DIMENSIONS, &length, NULL, &error), "NULL");
    REFUSED(il_embed_async(background.bert, &no_text, NULL, 1, IL_DEFAULTS, &job, &error), "NULL");
}

static void null_outputs(il_session session) {
    REFUSED(il_options_create(NULL, &error), "NULL");
    REFUSED(il_runtime_create(with_text("backend", "cpu"), NULL, &error), "NULL");
    REFUSED(il_model_load(background.runtime, llama_folder, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_model_describe(background.llama, NULL, &error), "NULL");
    REFUSED(il_session_create(background.llama, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_session_fork(session, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_kv_snapshot(session, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_sample(session, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_decode_async(session, PROMPT, 1, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_generate(session, IL_DEFAULTS, NULL, &error), "NULL");
    REFUSED(il_say(session, "user", "Hi", 2, IL_DEFAULTS, NULL, &error), "NULL");
}

static void the_error_may_be_null(il_session session) {
    size_t length;
    CHECK(il_decode(session, NULL, 1, IL_DEFAULTS, NULL) == IL_ERR_INVALID_ARGUMENT);
    CHECK(il_logits(session, NULL, 0, &length, NULL) == IL_OK);
}

static void bad_tokens(il_session session) {
    /* A good token comes first, and must not be kept. */
    const il_token below[] = {5, -1}, above[] = {5, VOCAB};
    float rows[2 * HIDDEN] = {0};
    char text[64];
    size_t length;
    REFUSED(il_decode(session, below, 2, IL_DEFAULTS, &error), "-1");
    REFUSED(il_decode(session, above, 2, IL_DEFAULTS, &error), "401");
    REFUSED(il_decode(session, PROMPT, 0, IL_DEFAULTS, &error), "token");
    REFUSED(il_detokenize(background.llama, below, 2, IL_DEFAULTS, text, sizeof text, &length, &error), "-1");
    REFUSED(il_token_embeddings(background.llama, above, 2, IL_DEFAULTS, rows, COUNT(rows), &length, &error), "401");
    REFUSED(il_session_rewind(session, MAX_HELD, &error), "256");

    rows[HIDDEN] = INFINITY;
    REFUSED(il_decode_embeds(session, rows, 2, IL_DEFAULTS, &error), "finite");
    REFUSED(il_decode_embeds(session, rows, 0, IL_DEFAULTS, &error), "row");
}

static void bad_text(il_session session) {
    const char *cut_character = "caf\xc3";
    il_model model;
    il_job job;
    size_t length;
    REFUSED(il_tokenize(background.llama, cut_character, 4, IL_DEFAULTS, NULL, 0, &length, &error), "UTF-8");
    REFUSED(il_say(session, "user", cut_character, 4, IL_DEFAULTS, &job, &error), "UTF-8");
    REFUSED(il_embed_async(background.bert, &cut_character, NULL, 1, IL_DEFAULTS, &job, &error), "UTF-8");
    REFUSED(il_options_set_int(with_int("seed", 1), cut_character, 1, &error), "UTF-8");
    REFUSED(il_model_load(background.runtime, cut_character, IL_DEFAULTS, &model, &error), "UTF-8");
    REFUSED(il_chat(session, "[{", IL_NUL_TERMINATED, IL_DEFAULTS, &job, &error), "messages");
    REFUSED(il_chat(session, "[{\"content\": \"Hi\"}]", IL_NUL_TERMINATED, IL_DEFAULTS, &job, &error), "role");
}

static void an_empty_session_has_no_outputs(void) {
    il_session session = prompted(background.llama, 0);
    il_token token;
    il_job job;
    size_t length;
    REFUSED(il_logits(session, NULL, 0, &length, &error), "decode something first");
    REFUSED(il_sample(session, IL_DEFAULTS, &token, &error), "decode something first");
    REFUSED(il_generate(session, IL_DEFAULTS, &job, &error), "empty");
}

static void the_wrong_sort_of_model(void) {
    const char *text = "Hi";
    il_session session;
    il_job job;
    FAILS(il_session_create(background.bert, IL_DEFAULTS, &session, &error), IL_ERR_UNSUPPORTED, "encoder");
    FAILS(il_rerank_async(background.llama, text, 2, &text, NULL, 1, IL_DEFAULTS, &job, &error), IL_ERR_UNSUPPORTED,
          "cross-encoder");
}

void test_arguments(void) {
    il_session session = prompted(background.llama, 4);
    State before = state_of(session), after = state_of(prompted(background.llama, 6));
    null_inputs(session);
    null_outputs(session);
    the_error_may_be_null(session);
    bad_tokens(session);
    bad_text(session);
    CHECK(has_state(session, &before));
    OK(il_decode(session, PROMPT + 4, 2, IL_DEFAULTS, &error));
    CHECK(has_state(session, &after));

    an_empty_session_has_no_outputs();
    the_wrong_sort_of_model();
}
