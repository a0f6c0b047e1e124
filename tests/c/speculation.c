/* Guesses, right or wrong, leave a session as plain greedy decoding does. */

#include "harness.h"

enum { PART = 20, LENGTH = 8 };

/* What greedy decoding picks after the first PART tokens of the prompt, and its state once it has run each. */
static il_token right[LENGTH];
static State after[LENGTH];

static il_options coldly(void) {
    return with_int("temperature", 0);
}

static void decode_plainly(void) {
    il_session session = prompted(background.llama, PART);
    for (size_t i = 0; i < LENGTH; i++) {
        OK(il_sample(session, coldly(), &right[i], &error));
        OK(il_decode(session, &right[i], 1, IL_DEFAULTS, &error));
        after[i] = state_of(session);
    }
}

static il_token wrong(size_t index) {
    return (right[index] + 1) % VOCAB;
}

static void a_chain_and_a_tree_stop_at_a_wrong_guess(void) {
    il_session session = prompted(background.llama, PART);
    il_token chain[] = {right[0], right[1], right[2], wrong(3), right[4]};
    il_token tree[] = {right[3], wrong(4), right[4], right[5], right[5], wrong(6)}, next = -1;
    const int32_t parents[] = {-1, 0, 0, 1, 2, 4};
    size_t last = 0;
    OK(il_verify(session, chain, NULL, COUNT(chain), coldly(), &last, &next, &error));
    CHECK(last == 2 && next == right[3] && has_state(session, &after[2]));
    OK(il_verify(session, tree, parents, COUNT(tree), coldly(), &last, &next, &error));
    CHECK(last == 4 && next == right[6] && has_state(session, &after[5]));
}

static void a_job_gives_the_right_guesses_and_the_next_token(void) {
    il_session session = prompted(manual.llama, PART);
    il_token tree[] = {right[0], wrong(1), right[1], right[2]}, read[LENGTH], next = -1;
    int32_t parents[] = {-1, 0, 0, 2};
    il_job job;
    size_t length = 0, last = 0;
    OK(il_verify_async(session, tree, parents, COUNT(tree), coldly(), &job, &error));
    /* The job has not started, so this shows that it has copies. */
    memset(tree, 0, sizeof tree);
    memset(parents, 0, sizeof parents);
    FAILS(il_job_verdict(job, &last, &next, &error), IL_ERR_BUSY, "ended");
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_tokens(job, read, COUNT(read), &length, &error));
    CHECK(length == 3 && memcmp(read, right + 1, 3 * sizeof *read) == 0);
    OK(il_job_verdict(job, &last, &next, &error));
    CHECK(last == 3 && next == right[3] && has_state(session, &after[2]));
    OK(il_job_release(job, &error));
}

static void bad_arguments_change_nothing(void) {
    il_session session = prompted(background.llama, PART);
    State before = state_of(session);
    const int32_t own_parent[] = {-1, 1};
    il_token next;
    il_job job;
    size_t last;
    FAILS(il_verify(session, right, NULL, 2, IL_DEFAULTS, NULL, &next, &error), IL_ERR_INVALID_ARGUMENT, "last");
    FAILS(il_verify(session, right, NULL, 2, IL_DEFAULTS, &last, NULL, &error), IL_ERR_INVALID_ARGUMENT, "next");
    FAILS(il_verify_async(session, right, NULL, 2, IL_DEFAULTS, NULL, &error), IL_ERR_INVALID_ARGUMENT, "out");
    FAILS(il_verify(session, NULL, NULL, 2, IL_DEFAULTS, &last, &next, &error), IL_ERR_INVALID_ARGUMENT, "tokens");
    FAILS(il_verify(session, NULL, NULL, 0, IL_DEFAULTS, &last, &next, &error), IL_ERR_INVALID_ARGUMENT, "at least");
    FAILS(il_verify(session, PROMPT, NULL, 65, IL_DEFAULTS, &last, &next, &error), IL_ERR_INVALID_ARGUMENT, "64");
    FAILS(il_verify(session, right, own_parent, 2, IL_DEFAULTS, &last, &next, &error), IL_ERR_INVALID_ARGUMENT,
          "earlier index");
    FAILS(il_verify_async(session, right, own_parent, 2, IL_DEFAULTS, &job, &error), IL_ERR_INVALID_ARGUMENT,
          "earlier index");
    CHECK(has_state(session, &before));
}

static void a_draft_model_gives_the_same_tokens(void) {
    il_session session = prompted(background.llama, PART);
    il_options options = greedy(LENGTH);
    il_summary summary = {.struct_size = sizeof summary};
    il_token read[LENGTH + 1];
    il_job job;
    size_t length = 0;
    OK(il_options_set_handle(options, "draft_model", background.llama.id, &error));
    OK(il_options_set_int(options, "draft_adaptive", 0, &error));
    OK(il_generate(session, options, &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_tokens(job, read, COUNT(read), &length, &error));
    CHECK(length == LENGTH && memcmp(read, right, sizeof right) == 0);
    OK(il_job_summary(job, &summary, &error));
    FAILS(il_job_verdict(job, &length, read, &error), IL_ERR_INVALID_ARGUMENT, "no verdict");
    CHECK(summary.generated_tokens == LENGTH);
    CHECK(summary.accepted_tokens > 0 && summary.accepted_tokens < summary.drafted_tokens);
    OK(il_job_release(job, &error));
}

void test_speculation(void) {
    decode_plainly();
    a_chain_and_a_tree_stop_at_a_wrong_guess();
    a_job_gives_the_right_guesses_and_the_next_token();
    bad_arguments_change_nothing();
    a_draft_model_gives_the_same_tokens();
}
