#define _POSIX_C_SOURCE 200809L
#include "stories.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"

/* The logits of the prompt, the vectors of the texts and the samples of the frames are each over LARGE_BYTES. */
enum { PROMPT_LENGTH = 250, TEXTS = 60, FRAMES = 36 };
enum { REPLY_LENGTH = 40, VOCAB = 401 };

static const char TEXT[] = "The ferry that links the two islands leaves at dawn, and those who miss it must wait "
                           "for the evening tide, or else hire a boat from one of the fishermen in the harbour.";

/* Outputs go to static memory, so that only the library allocates. */
static float floats[1 << 18];
static il_token tokens[1024];
static uint8_t bytes[1 << 20];

static uint64_t mix(uint64_t digest, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) digest = (digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3u + 1;
    return digest;
}

uint64_t session_digest(il_session session) {
    uint64_t digest;
    size_t length;
    if (session.id == 0) return 0;
    OK(il_session_tokens(session, tokens, COUNT(tokens), &length, &error));
    digest = mix(0, tokens, length * sizeof *tokens);
    if (length > 0) OK(il_logits(session, floats, COUNT(floats), &length, &error));
    digest = mix(digest, floats, length * sizeof *floats);
    OK(il_session_messages(session, (char *)bytes, sizeof bytes, &length, &error));
    return mix(digest, bytes, length);
}

static uint64_t file_digest(const char *path) {
    int file = open(path, O_RDONLY);
    ssize_t size = read(file, bytes, sizeof bytes);
    REQUIRE(size > 0 && (size_t)size < sizeof bytes && close(file) == 0);
    return mix(0, bytes, (size_t)size);
}

/* These releases leave `error` as the failed call filled it in. */
static il_status releasing(il_options options, il_status status) {
    OK(il_options_release(options, NULL));
    return status;
}

static il_status finish(World *world, il_status status, const il_job *job) {
    size_t length;
    if (status == IL_OK) status = il_job_wait(*job, -1, NULL, &error);
    if (status == IL_OK) {
        OK(il_job_read_floats(*job, floats, COUNT(floats), &length, &error));
        world->digest = mix(world->digest, floats, length * sizeof *floats);
    }
    OK(il_job_release(*job, NULL));
    return status;
}

/* A handle is made exactly if its call succeeds. */
static il_status made(il_status status, const uint64_t *id) {
    REQUIRE((status == IL_OK) == (*id != 0));
    return status;
}

static il_status start(World *world) {
    il_options options = cpu_options(world->drive, world->threads);
    return releasing(options, made(il_runtime_create(options, &world->runtime, &error), &world->runtime.id));
}

static il_status load(World *world, const char *name) {
    return made(load_fixture(world->runtime, name, &world->model), &world->model.id);
}

static il_status load_decoder(World *world) { return load(world, "tiny-llama"); }

static il_status load_encoder(World *world) { return load(world, "tiny-bert"); }

static il_status load_talker(World *world) { return load(world, "speech"); }

static int64_t read_file(void *user, uint64_t offset, void *buffer, size_t size) {
    if (strikes(READER_FAILS)) return -1;
    if (strikes(READER_RUNS_DRY)) return 0;
    return pread(*(int *)user, buffer, strikes(READER_COMES_UP_SHORT) ? (size + 1) / 2 : size, (off_t)offset);
}

static il_status load_by_reader(World *world) {
    static const char *const NAMES[] = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"};
    int files[COUNT(NAMES)];
    il_options options = options_with("priority", 0);
    il_source source;
    il_status status;
    OK(il_source_create(&source, &error));
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        char path[4096];
        struct stat facts;
        snprintf(path, sizeof path, "%s/tiny-bert/%s", data_folder, NAMES[i]);
        files[i] = open(path, O_RDONLY);
        REQUIRE(fstat(files[i], &facts) == 0);
        OK(il_source_add_reader(source, NAMES[i], (uint64_t)facts.st_size, read_file, &files[i], &error));
    }
    OK(il_options_set_handle(options, "source", source.id, &error));
    status = made(il_model_load(world->runtime, "", options, &world->model, &error), &world->model.id);
    OK(il_source_release(source, NULL));
    for (size_t i = 0; i < COUNT(NAMES); i++) close(files[i]);
    return releasing(options, status);
}

/* Without the prefix cache, it has to make pages of its own. */
static il_status new_session(World *world) {
    il_options options = options_with("prefix_cache", 0);
    return releasing(options, il_session_create(world->model, options, &world->session, &error));
}

/* A session has the message if il_say succeeds, even if its job then fails. So this runs on a fork. */
static il_status chat(World *world) {
    il_options options = options_with("reply", 0);
    size_t messages, length;
    il_session fork;
    il_job job;
    il_status said, status;
    OK(il_session_fork(world->session, IL_DEFAULTS, &fork, &error));
    said = il_say(fork, "user", TEXT, 40, options, &job, &error);
    status = finish(world, said, &job);
    OK(il_session_message_count(fork, &messages, NULL));
    OK(il_session_tokens(fork, NULL, 0, &length, NULL));
    REQUIRE(said == IL_OK ? messages == 1 && length > 0 : messages == 0 && length == 0);
    if (status == IL_OK) world->session = fork;
    return releasing(options, status);
}

static il_status decode(World *world) {
    il_options options = options_with("priority", 0);
    il_token prompt[PROMPT_LENGTH];
    for (int i = 0; i < PROMPT_LENGTH; i++) prompt[i] = i * 7 % VOCAB;
    OK(il_options_set_text(options, "outputs", "all", IL_NUL_TERMINATED, &error));
    return releasing(options, il_decode(world->session, prompt, PROMPT_LENGTH, options, &error));
}

/* A generation that fails keeps what it has streamed. So it runs on a fork, which takes over once it has succeeded. */
static il_status generate(World *world) {
    il_options options = options_with("max_tokens", REPLY_LENGTH);
    il_token streamed[REPLY_LENGTH];
    size_t before, count = 0, after;
    il_session fork;
    il_job job;
    il_status status;
    OK(il_options_set_int(options, "ignore_eos", 1, &error));
    OK(il_options_set_int(options, "seed", 1, &error));
    OK(il_session_fork(world->session, IL_DEFAULTS, &fork, &error));
    OK(il_session_tokens(fork, NULL, 0, &before, &error));
    OK(il_generate(fork, options, &job, &error));
    status = il_job_wait(job, -1, NULL, &error);
    OK(il_job_read_tokens(job, streamed, COUNT(streamed), &count, NULL));
    OK(il_session_tokens(fork, tokens, COUNT(tokens), &after, NULL));
    REQUIRE(after == before + count && memcmp(tokens + before, streamed, count * sizeof *tokens) == 0);
    OK(il_job_release(job, NULL));
    if (status == IL_OK) world->session = fork;
    return releasing(options, status);
}

static il_status snapshot(World *world) {
    return made(il_kv_snapshot(world->session, IL_DEFAULTS, &world->snapshot, &error), &world->snapshot.id);
}

static il_status export(World *world) {
    il_job job;
    return finish(world, il_snapshot_export_async(world->snapshot, IL_DEFAULTS, &job, &error), &job);
}

static il_status save(World *world) {
    FILE *old = fopen(SAVE_PATH, "w");
    uint64_t before;
    il_status status;
    REQUIRE(old && fputs("an earlier save", old) >= 0 && fclose(old) == 0);
    before = file_digest(SAVE_PATH);
    status = il_snapshot_save(world->snapshot, SAVE_PATH, IL_DEFAULTS, &error);
    put_save_back();
    REQUIRE((file_digest(SAVE_PATH) == before) == (status != IL_OK));
    return status;
}

static il_status load_snapshot(World *world) {
    return made(il_snapshot_load(world->runtime, SAVE_PATH, IL_DEFAULTS, &world->snapshot, &error),
                &world->snapshot.id);
}

static il_status copy_snapshot(World *world) {
    il_snapshot copy;
    il_status status;
    size_t size;
    OK(il_snapshot_read(world->snapshot, 0, bytes, sizeof bytes, &size, &error));
    status = made(il_snapshot_create(world->runtime, size, &copy, &error), &copy.id);
    if (status != IL_OK) return status;
    world->snapshot = copy;
    return il_snapshot_write(copy, 0, bytes, size, &error);
}

static il_status restore(World *world) { return il_kv_restore(world->session, world->snapshot, IL_DEFAULTS, &error); }

static il_status rewind_session(World *world) { return il_session_rewind(world->session, 100, &error); }

static il_status embed_texts(World *world, size_t count) {
    const char *texts[TEXTS];
    il_job job;
    for (size_t i = 0; i < count; i++) texts[i] = TEXT + i % 8;
    return finish(world, il_embed_tokens_async(world->model, texts, NULL, count, IL_DEFAULTS, &job, &error), &job);
}

static il_status embed_one(World *world) { return embed_texts(world, 1); }

static il_status embed(World *world) { return embed_texts(world, TEXTS); }

static il_status speak(World *world) {
    il_options options = options_with("max_frames", FRAMES);
    il_job job;
    OK(il_options_set_int(options, "seed", 3, &error));
    return releasing(options, finish(world, il_speak(world->model, TEXT, 60, options, &job, &error), &job));
}

const Step SESSION_STORY[] = {
    {"start", start},
    {"load", load_decoder},
    {"new session", new_session},
    {"chat", chat},
    {"decode", decode},
    {"generate", generate},
    {"snapshot", snapshot},
    {"export", export},
    /* This one has no bytes yet, so the save makes them. */
    {"snapshot", snapshot},
    {"save", save},
    {"rewind", rewind_session},
    {"load snapshot", load_snapshot},
    {"copy snapshot", copy_snapshot},
    {"restore", restore},
    {NULL, NULL},
};
const Step EMBEDDING_STORY[] = {{"start", start}, {"load", load_encoder}, {"embed", embed}, {NULL, NULL}};
const Step SPEECH_STORY[] = {{"start", start}, {"load", load_talker}, {"speak", speak}, {NULL, NULL}};
const Step READER_STORY[] = {{"start", start}, {"load", load_by_reader}, {"embed", embed_one}, {NULL, NULL}};
