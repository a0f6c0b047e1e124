/* Models and adapters inside an archive, and sessions that take an adapter. */

#include <stdlib.h>

#include "harness.h"

static const char *const FILES[] = {
    "config.json",
    "model.safetensors.index.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
};

typedef struct {
    /* The file starts at its second byte, so that nothing is aligned. */
    char *block;
    size_t size;
    int is_broken;
} File;

static File read_file(const char *path) {
    File file = {NULL, 0, 0};
    FILE *stream = fopen(path, "rb");
    CHECK(stream != NULL && fseek(stream, 0, SEEK_END) == 0);
    file.size = (size_t)ftell(stream);
    file.block = malloc(file.size + 1);
    rewind(stream);
    CHECK(fread(file.block + 1, 1, file.size, stream) == file.size && fclose(stream) == 0);
    return file;
}

static int64_t read_some(void *user, uint64_t offset, void *buffer, size_t size) {
    const File *file = user;
    size_t count = size < 4097 ? size : 4097;
    memcpy(buffer, file->block + 1 + offset, count);
    return file->is_broken ? -7 : (int64_t)count;
}

/* Models are loaded as `load` does it. */
static il_options with_handle(const char *key, uint64_t id) {
    il_options options = strcmp(key, "source") == 0 ? with_text("precision", "exact") : with_int(key, 0);
    OK(il_options_set_handle(options, key, id, &error));
    return options;
}

static void a_source_gives_the_same_model(void) {
    File files[COUNT(FILES)];
    State expected = state_of(prompted(background.llama, 9));
    il_source source;
    il_model model;
    char path[8192];
    size_t index;

    OK(il_source_create(&source, &error));
    for (index = 0; index < COUNT(FILES); index++) {
        snprintf(path, sizeof path, "%s/%s", llama_folder, FILES[index]);
        files[index] = read_file(path);
        if (index == 0) {
            OK(il_source_add_range(source, FILES[index], path, 0, files[index].size, &error));
        } else if (index == 2) {
            OK(il_source_add_memory(source, FILES[index], files[index].block + 1, files[index].size, &error));
        } else {
            OK(il_source_add_reader(source, FILES[index], files[index].size, read_some, &files[index], &error));
        }
    }
    FAILS(il_source_add_reader(source, "more", 1, NULL, NULL, &error), IL_ERR_INVALID_ARGUMENT, "reader");
    FAILS(il_source_add_memory(source, "more", NULL, 1, &error), IL_ERR_INVALID_ARGUMENT, "bytes");

    files[3].is_broken = 1;
    FAILS(il_model_load(background.runtime, "", with_handle("source", source.id), &model, &error), IL_ERR_IO, "-7");
    files[3].is_broken = 0;
    OK(il_model_load(background.runtime, "", with_handle("source", source.id), &model, &error));
    OK(il_source_release(source, &error));
    for (index = 0; index < COUNT(FILES); index++) {
        free(files[index].block);
    }
    CHECK(has_state(prompted(model, 9), &expected));
    FAILS(il_model_load(background.runtime, "", with_handle("source", source.id), &model, &error),
          IL_ERR_INVALID_HANDLE, "source");
}

static State adapted_state(il_lora lora) {
    il_session session;
    OK(il_session_create(background.llama, with_handle("lora", lora.id), &session, &error));
    OK(il_lora_release(lora, &error));
    OK(il_decode(session, PROMPT, 9, IL_DEFAULTS, &error));
    return state_of(session);
}

static void an_adapter_changes_only_its_sessions(void) {
    il_session plain = prompted(background.llama, 9), refused;
    il_lora lora, none = {0};
    il_job job;
    State state;
    char folder[8192];
    snprintf(folder, sizeof folder, "%s/../adapters/tiny-llama", llama_folder);

    OK(il_lora_load(background.llama, folder, IL_DEFAULTS, &lora, &error));
    FAILS(il_session_create(manual.llama, with_handle("lora", lora.id), &refused, &error), IL_ERR_WRONG_MODEL, "another");
    FAILS(il_session_create(background.llama, with_handle("lora", plain.id), &refused, &error),
          IL_ERR_INVALID_ARGUMENT, "lora");
    state = adapted_state(lora);
    CHECK(!has_state(plain, &state));

    OK(il_lora_load_async(background.llama, folder, with_float("scale", 0), &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_take_lora(job, &lora, &error));
    state = adapted_state(lora);
    CHECK(has_state(plain, &state));
    FAILS(il_job_take_lora(job, &lora, &error), IL_ERR_INVALID_ARGUMENT, "taken");

    state = adapted_state(none);
    CHECK(has_state(plain, &state));
}

void test_sources(void) {
    a_source_gives_the_same_model();
    an_adapter_changes_only_its_sessions();
}
