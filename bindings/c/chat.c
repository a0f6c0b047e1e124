/* Streams a chat, and takes a turn back with a snapshot. Usage: chat CHAT_MODEL */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { MAX_TOKENS = 48 };

typedef struct {
    il_token tokens[MAX_TOKENS];
    size_t count;
} Answer;

/* Adds a turn to the chat, and prints the answer as it comes. */
static Answer ask(il_session session, const char *question, il_options options) {
    il_job job;
    int32_t done;
    il_summary summary = {.struct_size = sizeof summary};
    Answer answer;

    printf("> %s\n", question);
    check(il_say(session, "user", question, IL_NUL_TERMINATED, options, &job, &error));
    do {
        char text[256];
        size_t length;
        check(il_job_wait_output(job, -1, &done, &error));
        /* Read even when done: the last words arrive with the end. */
        do {
            check(il_job_read_text(job, text, sizeof text, &length, &error));
            fwrite(text, 1, length, stdout);
        } while (length > 0);
        fflush(stdout);
    } while (!done);
    check(il_job_summary(job, &summary, &error));
    printf("%s\n\n", summary.finish_reason == IL_FINISH_LENGTH ? "..." : "");

    check(il_job_read_tokens(job, answer.tokens, MAX_TOKENS, &answer.count, &error));
    check(il_job_release(job, &error));
    return answer;
}

static int same_tokens(const Answer *a, const Answer *b) {
    return a->count == b->count && memcmp(a->tokens, b->tokens, a->count * sizeof(il_token)) == 0;
}

int main(int argc, char **argv) {
    const char *follow_up = "What should I see there?";
    il_runtime runtime;
    il_model model;
    il_session session;
    il_options options;
    il_snapshot snapshot;
    Answer first, second;

    if (argc != 2) {
        fprintf(stderr, "usage: %s CHAT_MODEL\n", argv[0]);
        return EXIT_FAILURE;
    }
    check(il_runtime_create(IL_DEFAULTS, &runtime, &error));
    check(il_model_load(runtime, argv[1], IL_DEFAULTS, &model, &error));
    check(il_session_create(model, IL_DEFAULTS, &session, &error));

    check(il_options_create(&options, &error));
    check(il_options_set_int(options, "max_tokens", MAX_TOKENS, &error));
    check(il_options_set_float(options, "temperature", 0.0, &error));
    ask(session, "What is the capital of France?", options);

    /* Cheap enough for every turn: a snapshot shares the session's memory. */
    check(il_kv_snapshot(session, IL_DEFAULTS, &snapshot, &error));

    /* A draw depends only on the seed and the position, so the same state gives the same answer. */
    check(il_options_set_float(options, "temperature", 0.8, &error));
    check(il_options_set_int(options, "seed", 7, &error));
    first = ask(session, follow_up, options);
    check(il_kv_restore(session, snapshot, IL_DEFAULTS, &error));
    second = ask(session, follow_up, options);

    /* The runtime takes its model, session and snapshot with it. Options belong to no runtime. */
    check(il_runtime_release(runtime, &error));
    check(il_options_release(options, &error));

    if (!same_tokens(&first, &second)) {
        fprintf(stderr, "The answer changed after the restore.\n");
        return EXIT_FAILURE;
    }
    printf("The same %zu tokens came again after the restore.\n", first.count);
    return EXIT_SUCCESS;
}
