/* A program of one release, which every later library must run. Usage: client DATA_FOLDER INTERFACE_TXT */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In angle brackets, so that the include path decides between the header beside this file and a later one. */
#include <inlay.h>

#define CHECK(condition) check((condition) != 0, #condition)
#define OK(call) check((call) == IL_OK, #call)
#define AT(type, field, offset) CHECK(offsetof(type, field) == (offset))
#define IS(text, literal) (strcmp(text, literal) == 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { CANARY = 0x5a5a5a5a, DIMENSIONS = 40, FRAME_SAMPLES = 1920 };

static const char *const TEXT = "The ferry stops running in October.";
static const il_token PROMPT[] = {0, 324, 271, 267, 84, 91};

static const char *data;
static char fact[512];
static il_error error;
static il_runtime runtime;
static il_model llama, bert, reranker, speaker;

static void check(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s\n%s\n%s\n", what, error.message, fact);
        exit(EXIT_FAILURE);
    }
}

static const char *in_data(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", data, name);
    return path;
}

static il_options new_options(void) {
    il_options options;
    OK(il_options_create(&options, &error));
    return options;
}

static il_options with_int(il_options options, const char *key, int64_t value) {
    OK(il_options_set_int(options, key, value, &error));
    return options;
}

static il_options with_text(il_options options, const char *key, const char *text) {
    OK(il_options_set_text(options, key, text, IL_NUL_TERMINATED, &error));
    return options;
}

static il_model load(const char *name) {
    il_model model;
    OK(il_model_load(runtime, in_data(name), with_text(new_options(), "precision", "exact"), &model, &error));
    return model;
}

static il_session prompted(void) {
    il_session session;
    OK(il_session_create(llama, IL_DEFAULTS, &session, &error));
    OK(il_decode(session, PROMPT, COUNT(PROMPT), IL_DEFAULTS, &error));
    return session;
}

/* A struct that starts with `struct_size` may have grown. */
static void the_structs_are_laid_out_as_they_were(void) {
    CHECK(sizeof(il_error) == 1024 && sizeof(il_status) == 4 && sizeof(il_token) == 4);
    CHECK(sizeof(il_options) == 8 && sizeof(il_runtime) == 8 && sizeof(il_model) == 8 && sizeof(il_source) == 8);
    CHECK(sizeof(il_lora) == 8 && sizeof(il_session) == 8 && sizeof(il_snapshot) == 8 && sizeof(il_job) == 8);
    CHECK(sizeof(il_adapter_info) >= 264 && sizeof(il_model_info) >= 368);
    CHECK(sizeof(il_summary) >= 36 && sizeof(il_plan) >= 64);
    AT(il_error, status, 0), AT(il_error, message, 4);
    AT(il_adapter_info, kind, 4), AT(il_adapter_info, name, 8);
    AT(il_model_info, is_decoder, 4), AT(il_model_info, vocab_size, 8), AT(il_model_info, hidden_size, 12);
    AT(il_model_info, layers, 16), AT(il_model_info, context, 20), AT(il_model_info, max_text_tokens, 24);
    AT(il_model_info, labels, 28), AT(il_model_info, backend, 32), AT(il_model_info, sample_rate, 36);
    AT(il_model_info, weight_bytes, 40), AT(il_model_info, architecture, 48), AT(il_model_info, device, 112);
    AT(il_summary, finish_reason, 4), AT(il_summary, prompt_tokens, 8), AT(il_summary, reused_tokens, 12);
    AT(il_summary, generated_tokens, 16), AT(il_summary, drafted_tokens, 20), AT(il_summary, accepted_tokens, 24);
    AT(il_summary, prompt_ms, 28), AT(il_summary, generation_ms, 32);
    AT(il_plan, context, 4), AT(il_plan, window, 8), AT(il_plan, weight_bytes, 16), AT(il_plan, activation_bytes, 24);
    AT(il_plan, kv_bytes_per_token, 32), AT(il_plan, window_bytes_per_token, 40), AT(il_plan, state_bytes, 48);
    AT(il_plan, session_bytes, 56);
}

static void the_library_fills_structs_of_this_size(void) {
    struct {
        il_model_info info;
        uint32_t after_info;
        il_plan plan;
        uint32_t after_plan;
    } out = {{.struct_size = sizeof(il_model_info)}, CANARY, {.struct_size = sizeof(il_plan)}, CANARY};
    OK(il_model_describe(llama, &out.info, &error));
    CHECK(out.info.is_decoder == 1 && out.info.vocab_size == 401 && out.info.hidden_size == 96);
    CHECK(out.info.layers == 2 && out.info.backend == IL_BACKEND_CPU && IS(out.info.architecture, "llama"));
    OK(il_model_plan(in_data("tiny-llama"), IL_BACKEND_CPU, IL_DEFAULTS, &out.plan, &error));
    CHECK(out.plan.context == 1024 && out.plan.kv_bytes_per_token > 0 && out.plan.session_bytes > 0);
    CHECK(out.after_info == CANARY && out.after_plan == CANARY);
}

static void generate(il_session session, il_token tokens[8]) {
    il_options options = with_int(with_int(with_int(new_options(), "max_tokens", 8), "ignore_eos", 1), "seed", 7);
    struct {
        il_summary summary;
        uint32_t after;
    } out = {{.struct_size = sizeof(il_summary)}, CANARY};
    il_job job;
    size_t length;
    OK(il_generate(session, options, &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_tokens(job, tokens, 8, &length, &error));
    OK(il_job_summary(job, &out.summary, &error));
    CHECK(length == 8 && out.summary.generated_tokens == 8 && out.summary.prompt_tokens == COUNT(PROMPT));
    CHECK(out.summary.finish_reason == IL_FINISH_LENGTH && out.after == CANARY);
}

static void a_restored_session_generates_the_same(void) {
    il_session session = prompted();
    il_snapshot taken, loaded;
    il_token first[8], second[8];
    OK(il_kv_snapshot(session, IL_DEFAULTS, &taken, &error));
    OK(il_snapshot_save(taken, "client.sav", IL_DEFAULTS, &error));
    generate(session, first);
    OK(il_snapshot_load(runtime, "client.sav", IL_DEFAULTS, &loaded, &error));
    OK(il_kv_restore(session, loaded, IL_DEFAULTS, &error));
    generate(session, second);
    CHECK(memcmp(first, second, sizeof first) == 0);
}

static void a_chat_is_edited(void) {
    const char *edited = "[{\"role\":\"system\",\"content\":\"Be kind.\"},{\"role\":\"user\",\"content\":\"Hi\"},"
                         "{\"role\":\"assistant\",\"content\":\"Go\"}]";
    char json[256] = "";
    il_session session;
    il_snapshot snapshot;
    il_job job;
    size_t length, count;
    OK(il_session_create(llama, with_int(new_options(), "temperature", 0), &session, &error));
    OK(il_say(session, "user", "Hi", 2, with_text(new_options(), "regex", "Good day"), &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_session_cut_reply(session, 2, &error));
    OK(il_session_set_system_prompt(session, "Be kind.", IL_NUL_TERMINATED, &error));
    OK(il_kv_snapshot(session, IL_DEFAULTS, &snapshot, &error));
    OK(il_snapshot_messages(snapshot, json, sizeof json - 1, &length, &error));
    OK(il_session_undo(session, 2, &error));
    OK(il_session_message_count(session, &count, &error));
    CHECK(IS(json, edited) && count == 1);
}

static void check_floats(const float *actual, size_t count, const char *reference, long skipped) {
    FILE *file = fopen(in_data(reference), "rb");
    CHECK(file != NULL && fseek(file, skipped * (long)sizeof(float), SEEK_SET) == 0);
    for (size_t i = 0; i < count; i++) {
        float expected;
        CHECK(fread(&expected, sizeof expected, 1, file) == 1 && fabsf(actual[i] - expected) < 1e-4f);
    }
    fclose(file);
}

static void it_embeds(void) {
    float vector[DIMENSIONS];
    size_t length;
    OK(il_embed(bert, &TEXT, NULL, 1, IL_DEFAULTS, vector, DIMENSIONS, &length, NULL, &error));
    CHECK(length == DIMENSIONS);
    check_floats(vector, DIMENSIONS, "tiny-bert/vectors.bin", DIMENSIONS);
}

static void it_speaks(void) {
    il_options options = with_int(with_int(new_options(), "max_frames", 2), "temperature", 0);
    float samples[3 * FRAME_SAMPLES];
    il_job job;
    size_t length;
    OK(il_speak(speaker, "The ferry that links", IL_NUL_TERMINATED, options, &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_read_floats(job, samples, COUNT(samples), &length, &error));
    CHECK(length == 2 * FRAME_SAMPLES);
    check_floats(samples, length, "speech/plain.waveform.bin", 0);
}

/* A value for each key that holds a text, a list or JSON. */
static const char *sample_of(const char *key) {
    static const char *const SAMPLES[][2] = {
        {"adapter", "no such card"},
        {"banned_texts", "sorry"},
        {"cache_dir", "kernels"},
        {"chat_template", "{% for turn in messages %}{{ turn.content }}{% endfor %}"},
        {"choices", " the"},
        {"date", "2025-03-31"},
        {"dry_sequence_breakers", ":"},
        {"grammar", "start: \"a\""},
        {"instructions", "Slowly."},
        {"json_schema", "{\"type\": \"integer\"}"},
        {"language", "english"},
        {"logit_bias", "{\"42\": -100}"},
        {"prompt_name", ""},
        {"regex", "a+"},
        {"speaker", "ada"},
        {"speaker_embedding", "[1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]"},
        {"stop", "."},
        {"template_args", "{\"enable_thinking\": false}"},
        {"tool_choice", "none"},
        {"tools", "[]"},
        {"trust_group", "village"},
    };
    size_t i = 0;
    while (!IS(SAMPLES[i][0], key)) {
        check(++i < COUNT(SAMPLES), "this key needs a sample");
    }
    return SAMPLES[i][1];
}

/* The value of the line of interface.txt that has this subject. */
static const char *look_up(const char *interface, const char *sort, const char *set, const char *key, const char *at) {
    static char value[64];
    char start[256];
    const char *line;
    snprintf(start, sizeof start, "\n%s %s %s%s = ", sort, set, key, at);
    line = strstr(interface, start);
    CHECK(line != NULL && sscanf(line + strlen(start), "%63s", value) == 1);
    return value;
}

static il_options with_key(const char *interface, const char *set, const char *key, const char *kind) {
    il_options options = new_options();
    if (IS(kind, "int")) {
        /* The least would leave no room for tokens. */
        const char *end = IS(key, "memory_limit") ? "most" : "least";
        with_int(options, key, strtoll(look_up(interface, end, set, key, ""), NULL, 10));
    } else if (IS(kind, "float")) {
        OK(il_options_set_float(options, key, strtod(look_up(interface, "most", set, key, ""), NULL), &error));
    } else if (IS(kind, "flag")) {
        with_int(options, key, 0);
    } else if (IS(kind, "choice")) {
        with_text(options, key, look_up(interface, "choice", set, key, " 00"));
    } else if (IS(kind, "handle")) {
        OK(il_options_set_handle(options, key, 0, &error));
    } else if (IS(kind, "json")) {
        OK(il_options_set_json(options, key, sample_of(key), IL_NUL_TERMINATED, &error));
    } else if (IS(kind, "list")) {
        OK(il_options_add_text(options, key, sample_of(key), IL_NUL_TERMINATED, &error));
    } else {
        with_text(options, key, sample_of(key));
    }
    return options;
}

/* Gives the options to a call that takes their set. The runtime is manual, so a job does no work. */
static void pass(const char *set, const char *key, il_options options) {
    il_session session = prompted(), other;
    il_plan plan = {.struct_size = sizeof plan};
    il_runtime second = {0};
    il_job job = {0};
    il_snapshot snapshot;
    il_token token;
    size_t length;
    OK(il_kv_snapshot(session, IS(set, "Snapshot") ? options : IL_DEFAULTS, &snapshot, &error));
    if (IS(set, "Runtime") && IS(key, "adapter")) {
        CHECK(il_runtime_create(options, &second, &error) == IL_ERR_NO_DEVICE);
    } else if (IS(set, "Runtime")) {
        OK(il_runtime_create(with_text(options, "backend", "cpu"), &second, &error));
    } else if (IS(set, "Model")) {
        OK(il_model_load_async(runtime, in_data("tiny-llama"), options, &job, &error));
    } else if (IS(set, "Plan")) {
        OK(il_model_plan(in_data("tiny-llama"), IL_BACKEND_CPU, options, &plan, &error));
    } else if (IS(set, "Job")) {
        OK(il_model_warm_up_async(llama, options, &job, &error));
    } else if (IS(set, "Session")) {
        OK(il_session_create(llama, options, &other, &error));
    } else if (IS(set, "Lora")) {
        OK(il_lora_load_async(llama, in_data("adapters/tiny-llama"), options, &job, &error));
    } else if (IS(set, "Decode")) {
        OK(il_decode(session, PROMPT, 1, options, &error));
    } else if (IS(set, "Restore")) {
        OK(il_kv_restore(session, snapshot, options, &error));
    } else if (IS(set, "Tokenize")) {
        OK(il_tokenize(llama, TEXT, IL_NUL_TERMINATED, options, NULL, 0, &length, &error));
    } else if (IS(set, "Detokenize")) {
        OK(il_detokenize(llama, PROMPT, 2, options, NULL, 0, &length, &error));
    } else if (IS(set, "Sample")) {
        OK(il_sample(session, options, &token, &error));
    } else if (IS(set, "Verify")) {
        OK(il_verify_async(session, PROMPT, NULL, 2, options, &job, &error));
    } else if (IS(set, "Generate") && IS(key, "resume")) {
        OK(il_generate(session, options, &job, &error));
    } else if (IS(set, "Generate")) {
        if (strstr(key, "draft_") == key) {
            with_text(options, "speculate", "lookup");
        }
        OK(il_chat(session, "[{\"role\": \"user\", \"content\": \"Hi\"}]", IL_NUL_TERMINATED, options, &job, &error));
    } else if (IS(set, "Embed")) {
        OK(il_embed_async(bert, &TEXT, NULL, 1, options, &job, &error));
    } else if (IS(set, "Rerank")) {
        OK(il_rerank_async(reranker, "Hi", 2, &TEXT, NULL, 1, options, &job, &error));
    } else if (IS(set, "Speak")) {
        OK(il_speak(speaker, TEXT, IL_NUL_TERMINATED, options, &job, &error));
    } else {
        check(IS(set, "Snapshot"), "this set needs a call");
    }
    OK(il_job_release(job, &error));
    OK(il_runtime_release(second, &error));
}

static int pass_every_key(const char *path) {
    static char interface[1 << 20];
    FILE *file = fopen(path, "rb");
    int keys = 0;
    CHECK(file != NULL && fread(interface, 1, sizeof interface - 1, file) > 0 && feof(file));
    rewind(file);
    while (fgets(fact, sizeof fact, file) != NULL) {
        char set[64], key[64], kind[64];
        /* C can't quantise. */
        if (sscanf(fact, "option %63s %63s = %63s", set, key, kind) == 3 && !IS(set, "Quantize")) {
            pass(set, key, with_key(interface, set, key, kind));
            keys++;
        }
    }
    fclose(file);
    return keys;
}

int main(int argc, char **argv) {
    il_options options = with_text(with_text(new_options(), "backend", "cpu"), "drive", "manual");
    CHECK(argc == 3 && il_abi_version() >= IL_ABI_VERSION);
    data = argv[1];
    OK(il_runtime_create(options, &runtime, &error));
    llama = load("tiny-llama");
    bert = load("tiny-bert");
    reranker = load("rerankers/bert");
    speaker = load("speech");

    the_structs_are_laid_out_as_they_were();
    the_library_fills_structs_of_this_size();
    a_restored_session_generates_the_same();
    a_chat_is_edited();
    it_embeds();
    it_speaks();
    printf("%d keys\n", pass_every_key(argv[2]));
    OK(il_runtime_release(runtime, &error));
    return EXIT_SUCCESS;
}
