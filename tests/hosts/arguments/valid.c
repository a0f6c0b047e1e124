/* Makes each argument when a trial first asks for it. */

#include "valid.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) must((call) == IL_OK, #call)

enum { MOST_ARGUMENTS = 12 };

const char *const TEXTS[2] = {"the ferry", "a harbour"};
const size_t LENGTHS[2] = {9, 9};
const il_token TOKENS[2] = {324, 271};
const int32_t PARENTS[2] = {-1, 0};
const float ROWS[2 * HIDDEN] = {1, [HIDDEN] = 1};
const uint8_t BYTES[8] = {0};

/* What a refused call must leave alone in a session. */
typedef struct {
    il_token tokens[64];
    size_t count;
    char messages[256];
} View;

Handles live, released, orphaned;

static const char *data;
static il_error error;
static Handles current;
static il_runtime hosted;
static il_model encoder_model, reranker_model, speaker_model, transcriber_model, detector_model, caller_model;
static il_options brief_options;
static View as_made;
static uint64_t outputs[MOST_ARGUMENTS][CAPACITY];

static void must(int holds, const char *what) {
    if (!holds) {
        printf("%s: %s\n", what, error.message);
        exit(EXIT_FAILURE);
    }
}

const char *in_data(const char *name) {
    /* Several, because other arguments of the call may load files too. */
    static char paths[8][4096];
    static size_t used;
    char *path = paths[used++ % 8];
    snprintf(path, sizeof *paths, "%s/%s", data, name);
    return path;
}

const char *not_utf8(void) {
    static char text[sizeof MESSAGES];
    return memset(text, 0xff, sizeof text - 1);
}

const float *rows_ending_with(float last) {
    static float rows[2 * HIDDEN];
    rows[2 * HIDDEN - 1] = last;
    return rows;
}

int64_t read_zeros(void *user, uint64_t offset, void *buffer, size_t size) {
    (void)user, (void)offset;
    memset(buffer, 0, size);
    return (int64_t)size;
}

void *output_of_call(int index) {
    must(index < MOST_ARGUMENTS, "raise MOST_ARGUMENTS");
    return outputs[index];
}

void *output(int index) {
    return memset(output_of_call(index), 0xa5, sizeof(uint64_t));
}

void *sized(uint32_t size) {
    static uint64_t room[512];
    return memcpy(room, &size, sizeof size);
}

il_options valid_options(void) {
    if (current.options.id == 0) {
        MUST(il_options_create(&current.options, &error));
    }
    return current.options;
}

il_options brief(const char *key) {
    MUST(il_options_release(brief_options, &error));
    MUST(il_options_create(&brief_options, &error));
    MUST(il_options_set_int(brief_options, key, 1, &error));
    return brief_options;
}

static il_options on_the_cpu(il_options options) {
    MUST(il_options_set_text(options, "backend", "cpu", IL_NUL_TERMINATED, &error));
    MUST(il_options_set_text(options, "drive", "manual", IL_NUL_TERMINATED, &error));
    MUST(il_options_set_int(options, "threads", 1, &error));
    return options;
}

il_options cpu_options(void) {
    return on_the_cpu(valid_options());
}

/* Options of their own, since a trial may be holding the others. */
static il_options new_options(const char *key) {
    il_options options;
    MUST(il_options_create(&options, &error));
    MUST(il_options_set_int(options, key, 1, &error));
    return options;
}

il_runtime valid_runtime(void) {
    if (current.runtime.id == 0) {
        il_options options = on_the_cpu(new_options("threads"));
        MUST(il_runtime_create(options, &current.runtime, &error));
        drop_options(options);
        /* So that il_runtime_watch has news. */
        valid_model();
    }
    return current.runtime;
}

il_runtime hosted_runtime(void) {
    if (hosted.id == 0) {
        il_options options = on_the_cpu(new_options("threads"));
        MUST(il_options_set_text(options, "workers", "host", IL_NUL_TERMINATED, &error));
        MUST(il_runtime_create(options, &hosted, &error));
        drop_options(options);
    }
    return hosted;
}

static il_model loaded(il_model *model, const char *folder, const char *flag) {
    il_runtime runtime = valid_runtime();
    if (model->id == 0) {
        il_options options = new_options(flag);
        MUST(il_model_load(runtime, in_data(folder), options, model, &error));
        drop_options(options);
    }
    return *model;
}

il_model valid_model(void) {
    return loaded(&current.model, "tiny-llama", "guards");
}

il_model encoder(void) {
    return loaded(&encoder_model, "tiny-bert", "priority");
}

il_model reranker(void) {
    return loaded(&reranker_model, "rerankers/bert", "priority");
}

il_model speaker(void) {
    return loaded(&speaker_model, "speech", "priority");
}

il_model transcriber(void) {
    return loaded(&transcriber_model, "whisper", "priority");
}

il_model detector(void) {
    return loaded(&detector_model, "silero", "priority");
}

/* tiny-llama, with a template that has tools. */
static il_model caller(void) {
    il_runtime runtime = valid_runtime();
    if (caller_model.id == 0) {
        il_options options = new_options("priority");
        FILE *file = fopen(in_data("templates/bare.jinja"), "rb");
        char text[4096] = "";
        must(file != NULL && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0, "reading the template");
        MUST(il_options_set_text(options, "chat_template", text, IL_NUL_TERMINATED, &error));
        MUST(il_model_load(runtime, in_data("tiny-llama"), options, &caller_model, &error));
        drop_options(options);
    }
    return caller_model;
}

il_source valid_source(void) {
    if (current.source.id == 0) {
        MUST(il_source_create(&current.source, &error));
    }
    return current.source;
}

il_lora valid_lora(void) {
    if (current.lora.id == 0) {
        MUST(il_lora_load(valid_model(), in_data("adapters/tiny-llama"), IL_DEFAULTS, &current.lora, &error));
    }
    return current.lora;
}

static int look_at_session(View *view) {
    size_t length;
    memset(view, 0, sizeof *view);
    return il_session_tokens(current.session, view->tokens, 64, &view->count, NULL) == IL_OK &&
           il_session_messages(current.session, view->messages, sizeof view->messages, &length, NULL) == IL_OK;
}

il_session empty_session(void) {
    if (current.session.id == 0) {
        MUST(il_session_create(valid_model(), IL_DEFAULTS, &current.session, &error));
        must(look_at_session(&as_made), "an empty session");
    }
    return current.session;
}

il_session valid_session(void) {
    if (current.session.id == 0) {
        il_options options = new_options("trace");
        MUST(il_decode(empty_session(), TOKENS, 2, options, &error));
        drop_options(options);
        must(look_at_session(&as_made), "a session of tokens");
    }
    return current.session;
}

il_session chat_session(void) {
    if (current.session.id == 0) {
        const char *chat =
            "[{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"assistant\", \"content\": \"Hello\"}]";
        il_options options = new_options("max_tokens");
        il_job job;
        MUST(il_options_set_int(options, "reply", 0, &error));
        MUST(il_chat(empty_session(), chat, IL_NUL_TERMINATED, options, &job, &error));
        drop_job(job);
        drop_options(options);
        must(look_at_session(&as_made), "a session of messages");
    }
    return current.session;
}

int is_the_session_unchanged(void) {
    View view;
    /* A job of the trial's own has changed it. */
    if (current.session.id == 0 || current.job.id != 0) {
        return 1;
    }
    return look_at_session(&view) && memcmp(&view, &as_made, sizeof view) == 0;
}

il_snapshot valid_snapshot(void) {
    if (current.snapshot.id == 0) {
        MUST(il_kv_snapshot(valid_session(), IL_DEFAULTS, &current.snapshot, &error));
    }
    return current.snapshot;
}

il_snapshot blank_snapshot(void) {
    if (current.snapshot.id == 0) {
        MUST(il_snapshot_create(valid_runtime(), 2 * sizeof BYTES, &current.snapshot, &error));
    }
    return current.snapshot;
}

/* The call that starts the job is made only if there is none yet. */
#define ENDED(call) (current.job.id != 0 ? current.job : (MUST(call), wait_for_job()))

static il_job wait_for_job(void) {
    MUST(il_job_wait(current.job, -1, NULL, &error));
    return current.job;
}

il_job valid_job(void) {
    return ENDED(il_generate(valid_session(), brief("max_tokens"), &current.job, &error));
}

il_job model_job(void) {
    return ENDED(il_model_load_async(valid_runtime(), in_data("tiny-bert"), IL_DEFAULTS, &current.job, &error));
}

il_job lora_job(void) {
    return ENDED(il_lora_load_async(valid_model(), in_data("adapters/tiny-llama"), IL_DEFAULTS, &current.job, &error));
}

il_job snapshot_job(void) {
    return ENDED(il_snapshot_load_async(valid_runtime(), in_data(SAVE), IL_DEFAULTS, &current.job, &error));
}

static il_status call_a_tool(void) {
    const char *tools = "[{\"name\": \"halt\", \"parameters\": {\"type\": \"object\", \"required\": [\"stop\"],"
                        " \"properties\": {\"stop\": {\"const\": \"now\"}}}}]";
    il_options options = brief("seed");
    MUST(il_options_set_json(options, "tools", tools, IL_NUL_TERMINATED, &error));
    MUST(il_options_set_text(options, "tool_choice", "halt", IL_NUL_TERMINATED, &error));
    MUST(il_session_create(caller(), IL_DEFAULTS, &current.session, &error));
    return il_say(current.session, "user", "Hi", IL_NUL_TERMINATED, options, &current.job, &error);
}

il_job tool_job(void) {
    return ENDED(call_a_tool());
}

il_job verify_job(void) {
    return ENDED(il_verify_async(valid_session(), TOKENS, NULL, 2, IL_DEFAULTS, &current.job, &error));
}

il_job embed_job(void) {
    return ENDED(il_embed_async(encoder(), TEXTS, NULL, 2, IL_DEFAULTS, &current.job, &error));
}

il_job listen_job(void) {
    if (current.job.id == 0) {
        MUST(il_listen(detector(), 16000, IL_DEFAULTS, &current.job, &error));
    }
    return current.job;
}

il_job classify_job(void) {
    return ENDED(il_classify_async(reranker(), TEXTS, NULL, 2, IL_DEFAULTS, &current.job, &error));
}

#define DEFINE_DROP(kind)                                                                                              \
    void drop_##kind(il_##kind handle) {                                                                               \
        must(handle.id != 0, "an il_" #kind " is \"none\"");                                                           \
        MUST(il_##kind##_release(handle, &error));                                                                     \
    }

DEFINE_DROP(options)
DEFINE_DROP(runtime)
DEFINE_DROP(model)
DEFINE_DROP(source)
DEFINE_DROP(lora)
DEFINE_DROP(session)
DEFINE_DROP(snapshot)

void drop_job(il_job job) {
    /* One that listens would wait for ever. Any other refuses this. */
    il_job_push_audio(job, NULL, 0, 1, NULL);
    MUST(il_job_wait(job, -1, NULL, &error));
    MUST(il_job_release(job, &error));
}

void reset(void) {
    uint64_t bytes;
    /* The trial may have released any of them. */
    il_job_release(current.job, NULL);
    il_snapshot_release(current.snapshot, NULL);
    il_session_release(current.session, NULL);
    il_lora_release(current.lora, NULL);
    il_source_release(current.source, NULL);
    il_options_release(current.options, NULL);
    current = (Handles){.runtime = current.runtime, .model = current.model};
    if (il_model_cache_bytes(current.model, &bytes, NULL) != IL_OK) {
        current.model.id = 0;
    }
    if (il_runtime_resume(current.runtime, NULL) != IL_OK) {
        current.runtime.id = encoder_model.id = reranker_model.id = speaker_model.id = caller_model.id = 0;
        transcriber_model.id = detector_model.id = 0;
    }
}

static Handles one_of_each(void) {
    Handles made;
    valid_options(), valid_source(), valid_lora(), valid_snapshot(), valid_job();
    made = current;
    memset(&current, 0, sizeof current);
    return made;
}

static void drop_all_but_the_runtime(const Handles *handles) {
    drop_job(handles->job);
    drop_snapshot(handles->snapshot);
    drop_session(handles->session);
    drop_lora(handles->lora);
    drop_source(handles->source);
    drop_model(handles->model);
    drop_options(handles->options);
}

void set_up(const char *data_folder) {
    data = data_folder;
    live = one_of_each();
    orphaned = one_of_each();
    drop_runtime(orphaned.runtime);
    /* Their own runtime stays, so that they are stale for one cause alone. */
    released = one_of_each();
    drop_all_but_the_runtime(&released);
    released.runtime = orphaned.runtime;
}

void tear_down(void) {
    drop_all_but_the_runtime(&live);
    drop_runtime(live.runtime);
}
