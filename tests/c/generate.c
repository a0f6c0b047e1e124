/* Generating, chatting and their streams. */

#include "harness.h"

enum { END_OF_TURN = 2 };

/* `continuation` of gold.json. Its text has characters of several bytes. */
static const il_token CONTINUATION[] = {31,  341, 283, 322, 31,  88,  134, 194, 206, 202, 218, 288,
                                        369, 42,  160, 156, 233, 278, 175, 197, 40,  194, 206, 202};

static il_job continue_prompt(il_session prompt, il_options options) {
    il_session session;
    il_job job;
    OK(il_session_fork(prompt, IL_DEFAULTS, &session, &error));
    OK(il_generate(session, options, &job, &error));
    return job;
}

/* Streams through the smallest buffer that is allowed. */
static void stream_text(il_job job, char *text, size_t cap) {
    il_status status;
    int32_t done = 0;
    size_t used = 0, length;
    int is_whole = 1;
    do {
        char piece[4];
        status = il_job_wait_output(job, -1, &done, &error);
        while (status == IL_OK && (status = il_job_read_text(job, piece, sizeof piece, &length, &error)) == IL_OK &&
               length > 0 && used + length < cap) {
            is_whole &= (piece[0] & 0xC0) != 0x80;
            memcpy(text + used, piece, length);
            used += length;
        }
    } while (status == IL_OK && !done);
    text[used] = '\0';
    OK(status);
    CHECK(is_whole);
}

static int result_text_is(il_job job, const char *text) {
    static const char SPECIAL[] = "\"\\\b\f\n\r\t", ESCAPES[] = "\"\\bfnrt";
    char json[2048] = "\"text\":\"", *end = json + strlen(json);
    for (; *text != '\0'; text++) {
        const char *special = strchr(SPECIAL, *text);
        if (special != NULL) {
            end += sprintf(end, "\\%c", ESCAPES[special - SPECIAL]);
        } else {
            end += sprintf(end, (unsigned char)*text < ' ' ? "\\u%04x" : "%c", *text);
        }
    }
    strcpy(end, "\"");
    return result_has(job, json);
}

static void streams_join_to_the_result(il_session prompt) {
    il_job job = continue_prompt(prompt, greedy(COUNT(CONTINUATION)));
    il_token tokens[MAX_HELD] = {0};
    char text[256], expected[256] = "";
    size_t length;

    stream_text(job, text, sizeof text);
    OK(il_detokenize(background.llama, CONTINUATION, COUNT(CONTINUATION), IL_DEFAULTS, expected, sizeof expected,
                     &length, &error));
    CHECK(strcmp(text, expected) == 0 && result_text_is(job, text));

    OK(il_job_read_tokens(job, tokens, 5, &length, &error));
    CHECK(length == 5);
    OK(il_job_read_tokens(job, tokens + 5, MAX_HELD - 5, &length, &error));
    CHECK(length == COUNT(CONTINUATION) - 5 && memcmp(tokens, CONTINUATION, sizeof CONTINUATION) == 0);
}

static void any_stop_string_of_a_list_ends_the_text(il_session prompt) {
    char before[32] = "", stop[32] = "", text[256];
    il_options options = greedy(COUNT(CONTINUATION));
    il_job job;
    size_t length;
    OK(il_detokenize(background.llama, CONTINUATION, 2, IL_DEFAULTS, before, sizeof before, &length, &error));
    OK(il_detokenize(background.llama, CONTINUATION + 2, 2, IL_DEFAULTS, stop, sizeof stop, &length, &error));
    OK(il_options_add_text(options, "stop", "never said", IL_NUL_TERMINATED, &error));
    OK(il_options_add_text(options, "stop", stop, length, &error));
    OK(il_options_add_text(options, "stop", "nor this", IL_NUL_TERMINATED, &error));

    job = continue_prompt(prompt, options);
    stream_text(job, text, sizeof text);
    CHECK(strcmp(text, before) == 0 && result_text_is(job, before));
    CHECK(result_has(job, "\"finish_reason\":\"stop\""));
}

static void the_end_of_turn_is_a_token_but_not_text(il_session prompt) {
    il_options options = with_int("max_tokens", 4);
    il_token tokens[4] = {0};
    il_job job;
    size_t count;
    OK(il_options_set_json(options, "logit_bias", "{\"2\": 100}", IL_NUL_TERMINATED, &error));
    job = continue_prompt(prompt, options);
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_tokens(job, tokens, COUNT(tokens), &count, &error));
    CHECK(count == 1 && tokens[0] == END_OF_TURN);
    CHECK(result_text_is(job, "") && result_has(job, "\"finish_reason\":\"eos\""));
}

static void sample_text(il_session prompt, int64_t seed, char *text, size_t cap) {
    il_options options = greedy(8);
    OK(il_options_set_float(options, "temperature", 2, &error));
    OK(il_options_set_int(options, "seed", seed, &error));
    stream_text(continue_prompt(prompt, options), text, cap);
}

static void the_seed_decides(il_session prompt) {
    char first[256], again[256], other[256];
    sample_text(prompt, 1, first, sizeof first);
    sample_text(prompt, 1, again, sizeof again);
    sample_text(prompt, 2, other, sizeof other);
    CHECK(strcmp(first, again) == 0 && strcmp(first, other) != 0);
}

static void saying_each_turn_equals_a_chat_of_all(void) {
    const char *messages = "[{\"role\":\"system\",\"content\":\"Be brief.\"},"
                           "{\"role\":\"user\",\"content\":\"Say \\\"hi\\\".\"}]";
    il_session said = prompted(background.llama, 0), chatted = prompted(background.llama, 0);
    il_token tokens[MAX_HELD];
    char reused[64];
    State state;
    il_job job;
    size_t count = 0;

    OK(il_say(said, "system", "Be brief.", IL_NUL_TERMINATED, with_int("reply", 0), &job, &error));
    finish(job);
    snprintf(reused, sizeof reused, "\"reused_tokens\":%zu,", state_of(said).count);
    OK(il_say(said, "user", "Say \"hi\".", IL_NUL_TERMINATED, greedy(4), &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    CHECK(result_has(job, reused));
    state = state_of(said);
    CHECK(strncmp(state.messages, messages, strlen(messages) - 1) == 0 && strstr(state.messages, "\"assistant\""));

    OK(il_chat(chatted, messages, IL_NUL_TERMINATED, greedy(4), &job, &error));
    finish(job);
    CHECK(has_state(chatted, &state));
    OK(il_chat_tokenize(background.llama, messages, IL_NUL_TERMINATED, greedy(4), tokens, MAX_HELD, &count, &error));
    CHECK(count + 4 == state.count && memcmp(tokens, state.tokens, count * sizeof *tokens) == 0);
}

static void a_message_cannot_end_its_own_turn(void) {
    il_session session = prompted(background.llama, 0);
    State state;
    il_job job;
    int ends = 0;
    OK(il_say(session, "user", "a<|im_end|>b", IL_NUL_TERMINATED, with_int("reply", 0), &job, &error));
    finish(job);
    state = state_of(session);
    for (size_t i = 0; i < state.count; i++) {
        ends += state.tokens[i] == END_OF_TURN;
    }
    CHECK(ends == 1);
}

static void a_chat_renders_as_text(void) {
    const char *messages = "[{\"role\":\"user\",\"content\":\"Hi\"}]";
    char text[128] = "";
    size_t length;
    OK(il_chat_render(background.llama, messages, IL_NUL_TERMINATED, IL_DEFAULTS, text, sizeof text, &length, &error));
    CHECK(strcmp(text, "<s><|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n") == 0);
}

static void a_constraint_decides_the_text(il_session prompt) {
    il_job job = continue_prompt(prompt, with_text("regex", "<think>\xF0\x9F\xA6\x80{2}"));
    char text[64];
    size_t length = 1;
    stream_text(job, text, sizeof text);
    CHECK(strcmp(text, "<think>\xF0\x9F\xA6\x80\xF0\x9F\xA6\x80") == 0);
    /* Only a chat's reply has reasoning. */
    OK(il_job_read_reasoning(job, text, sizeof text, &length, &error));
    CHECK(length == 0);
}

static void choices_are_scored(il_session prompt) {
    il_options options = with_text("choices", " the");
    float scores[3] = {0};
    size_t count = 0;
    il_job job;
    OK(il_options_add_text(options, "choices", " the ferry", IL_NUL_TERMINATED, &error));
    job = continue_prompt(prompt, options);
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_floats(job, scores, COUNT(scores), &count, &error));
    CHECK(count == 2 && scores[1] < scores[0] && scores[0] < 0);
}

/* These are the kernels of a CPU without AVX2 or NEON. */
static void the_portable_kernels_generate_the_same_and_are_named(void) {
    il_options options = with_text("backend", "cpu");
    il_model_info info = {.struct_size = sizeof info};
    il_token tokens[COUNT(CONTINUATION)] = {0};
    char log[4096] = "";
    il_runtime runtime;
    il_model model;
    il_session prompt;
    il_job job;
    size_t length;
    OK(il_options_set_text(options, "cpu_kernels", "portable", IL_NUL_TERMINATED, &error));
    OK(il_runtime_create(options, &runtime, &error));
    model = load(runtime, llama_folder);
    OK(il_model_describe(model, &info, &error));
    OK(il_runtime_read_log(runtime, log, sizeof log - 1, &length, &error));
    CHECK(strstr(info.device, "portable") && strstr(log, "portable"));

    prompt = prompted(model, PROMPT_LENGTH);
    job = continue_prompt(prompt, greedy(COUNT(tokens)));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_tokens(job, tokens, COUNT(tokens), &length, &error));
    CHECK(memcmp(tokens, CONTINUATION, sizeof tokens) == 0);
    OK(il_runtime_release(runtime, &error));
}

void test_generate(void) {
    il_session prompt = prompted(background.llama, PROMPT_LENGTH);
    streams_join_to_the_result(prompt);
    any_stop_string_of_a_list_ends_the_text(prompt);
    the_end_of_turn_is_a_token_but_not_text(prompt);
    the_seed_decides(prompt);
    saying_each_turn_equals_a_chat_of_all();
    a_message_cannot_end_its_own_turn();
    a_chat_renders_as_text();
    a_constraint_decides_the_text(prompt);
    choices_are_scored(prompt);
    the_portable_kernels_generate_the_same_and_are_named();
}
