/* Runs the documentation's fragment.inc on the model in argv[1], with all that such a fragment takes for granted. */
#include <inlay.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

il_runtime runtime;
il_model model, small, detector;
il_session session;
il_options options;
il_job job;
il_snapshot snapshot;
il_source source;
il_lora lora;

const char *schema = "{\"type\": \"boolean\"}";
char text[4096] = "Hello.", piece[256], bytes[1 << 16];
float samples[1920];
size_t length, count, capacity = sizeof samples / sizeof *samples, byte_count;
uint64_t offset, size, asset_size;
int32_t done;
FILE *asset;

/* Fragments leave out the checks of status, so each use of `error` checks the call before it. */
static il_error *checked_error(void) {
    static il_error last;
    if (last.status != IL_OK) {
        fprintf(stderr, "%s\n", last.message);
        exit(1);
    }
    return &last;
}
#define error (*checked_error())

void show(const void *items, size_t item_count) {
    (void)items;
    printf("%zu\n", item_count);
}

int is_end(il_token token) {
    static int asked;
    return token < 0 || ++asked > 3;
}

size_t guess(il_token last, il_token *guesses, size_t most) {
    size_t index;
    for (index = 0; index < most; index++) guesses[index] = last;
    return most;
}

int64_t read_asset(void *file, uint64_t start, void *buffer, size_t wanted) {
    return fseek(file, (long)start, SEEK_SET) ? -1 : (int64_t)fread(buffer, 1, wanted, file);
}

static uint64_t open_asset(const char *path) {
    if (asset) fclose(asset);
    if (!(asset = fopen(path, "rb")) || fseek(asset, 0, SEEK_END)) {
        perror(path);
        exit(1);
    }
    return (uint64_t)ftell(asset);
}

static void set_up(const char *path) {
    il_options manual;
    size = open_asset("game.pak");
    open_asset("encoder/tokenizer.json");
    byte_count = (size_t)read_asset(asset, 0, bytes, sizeof bytes);
    asset_size = open_asset("encoder/model.safetensors");

    il_options_create(&options, &error);
    il_options_create(&manual, &error);
    il_options_set_text(manual, "backend", "cpu", IL_NUL_TERMINATED, &error);
    il_options_set_text(manual, "drive", "manual", IL_NUL_TERMINATED, &error);
    il_runtime_create(manual, &runtime, &error);
    il_model_load(runtime, path, IL_DEFAULTS, &model, &error);
    il_model_load(runtime, path, IL_DEFAULTS, &small, &error);
    if (strcmp(path, "classifier") == 0 || strcmp(path, "transcriber") == 0) return;
    il_session_create(model, IL_DEFAULTS, &session, &error);
    if (strcmp(path, "talker") == 0) return;
    il_say(session, "user", text, IL_NUL_TERMINATED, IL_DEFAULTS, &job, &error);
    il_job_wait(job, -1, NULL, &error);
}

int main(int argc, char **argv) {
    set_up(argv[argc - 1]);
    {
#include "fragment.inc"
    }
    if (detector.id != 0) il_job_push_audio(job, NULL, 0, 1, &error);
    if (job.id != 0) il_job_wait(job, -1, NULL, &error);
    return il_runtime_release(runtime, &error);
}
