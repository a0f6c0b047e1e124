/* Every function with `out, cap, len` follows the same rules. */

#include <stdlib.h>

#include "harness.h"

enum { UNTOUCHED = 0x55 };

typedef il_status Getter(void *out, size_t cap, size_t *len);

static const char TEXT[] = "Crème brûlée 🙂";
static const char MESSAGES[] = "[{\"role\": \"user\", \"content\": \"Hi\"}]";
static il_session session;
static il_job job;

static il_status tokenize(void *out, size_t cap, size_t *len) {
    return il_tokenize(background.llama, TEXT, IL_NUL_TERMINATED, IL_DEFAULTS, out, cap, len, &error);
}

static il_status detokenize(void *out, size_t cap, size_t *len) {
    return il_detokenize(background.llama, PROMPT, 8, IL_DEFAULTS, out, cap, len, &error);
}

static il_status chat_tokenize(void *out, size_t cap, size_t *len) {
    return il_chat_tokenize(background.llama, MESSAGES, IL_NUL_TERMINATED, IL_DEFAULTS, out, cap, len, &error);
}

static il_status token_embeddings(void *out, size_t cap, size_t *len) {
    return il_token_embeddings(background.llama, PROMPT, 2, IL_DEFAULTS, out, cap, len, &error);
}

static il_status embed(void *out, size_t cap, size_t *len) {
    const char *text = TEXT;
    return il_embed(background.bert, &text, NULL, 1, IL_DEFAULTS, out, cap, len, NULL, &error);
}

static il_status logits(void *out, size_t cap, size_t *len) {
    return il_logits(session, out, cap, len, &error);
}

static il_status hidden(void *out, size_t cap, size_t *len) {
    return il_hidden(session, out, cap, len, &error);
}

static il_status session_tokens(void *out, size_t cap, size_t *len) {
    return il_session_tokens(session, out, cap, len, &error);
}

static il_status session_messages(void *out, size_t cap, size_t *len) {
    return il_session_messages(session, out, cap, len, &error);
}

static il_status job_result(void *out, size_t cap, size_t *len) {
    return il_job_result(job, out, cap, len, &error);
}

static void follows_the_rules(Getter *get, size_t element_size) {
    int is_text = element_size == sizeof(char);
    size_t needed = 0, length = 0, bytes;
    unsigned char *buffer;

    OK(get(NULL, 0, &needed));
    bytes = needed * element_size;
    buffer = malloc(bytes + element_size);
    CHECK(needed > 1 && buffer != NULL);
    memset(buffer, UNTOUCHED, bytes + element_size);

    FAILS(get(buffer, needed - 1, &length), IL_ERR_BUFFER_TOO_SMALL, "");
    CHECK(length == needed && buffer[bytes - element_size] == UNTOUCHED);
    OK(get(buffer, needed, &length));
    CHECK(length == needed && buffer[bytes] == UNTOUCHED);
    OK(get(buffer, needed + 1, &length));
    CHECK(length == needed && buffer[bytes] == (is_text ? '\0' : UNTOUCHED));

    FAILS(get(NULL, needed, &length), IL_ERR_INVALID_ARGUMENT, "NULL");
    FAILS(get(buffer, needed, NULL), IL_ERR_INVALID_ARGUMENT, "NULL");
    free(buffer);
}

static void text_survives_tokenizing(void) {
    il_options bare = with_int("add_special", 0);
    il_token tokens[64];
    char text[64] = "";
    size_t count = 0, length;
    OK(il_tokenize(background.llama, TEXT, strlen(TEXT), bare, tokens, COUNT(tokens), &count, &error));
    OK(il_detokenize(background.llama, tokens, count, IL_DEFAULTS, text, sizeof text, &length, &error));
    CHECK(strcmp(text, TEXT) == 0);
}

static void control_tokens_can_be_left_out(void) {
    char text[64] = "";
    size_t length;
    OK(il_detokenize(background.llama, PROMPT, 6, IL_DEFAULTS, text, sizeof text, &length, &error));
    CHECK(strcmp(text, "<s>The ferry") == 0);
    OK(il_detokenize(background.llama, PROMPT, 6, with_int("skip_special", 1), text, sizeof text, &length, &error));
    CHECK(strcmp(text, "The ferry") == 0);
}

static void text_ends_at_its_length(void) {
    il_token tokens[16];
    size_t count = 0;
    OK(il_tokenize(background.llama, "The ferry\xff", 9, IL_DEFAULTS, tokens, COUNT(tokens), &count, &error));
    CHECK(count == 6 && memcmp(tokens, PROMPT, count * sizeof *tokens) == 0);
    OK(il_tokenize(background.llama, NULL, 0, IL_DEFAULTS, tokens, COUNT(tokens), &count, &error));
    CHECK(count == 1 && tokens[0] == PROMPT[0]);
}

void test_buffers(void) {
    session = prompted(background.llama, 0);
    OK(il_chat(session, MESSAGES, IL_NUL_TERMINATED, greedy(2), &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));

    follows_the_rules(tokenize, sizeof(il_token));
    follows_the_rules(detokenize, sizeof(char));
    follows_the_rules(chat_tokenize, sizeof(il_token));
    follows_the_rules(token_embeddings, sizeof(float));
    follows_the_rules(embed, sizeof(float));
    follows_the_rules(logits, sizeof(float));
    follows_the_rules(hidden, sizeof(float));
    follows_the_rules(session_tokens, sizeof(il_token));
    follows_the_rules(session_messages, sizeof(char));
    follows_the_rules(job_result, sizeof(char));
    text_survives_tokenizing();
    control_tokens_can_be_left_out();
    text_ends_at_its_length();
}
