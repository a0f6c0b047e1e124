/*
 * inlay: language models inside your program. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * These rules hold for every function. Each function's own comment adds to them.
 *
 * Errors     A call returns IL_OK or an IL_ERR_ status, and fills in `error` if that is not NULL. A failed call leaves
 *            sessions and models as they were, and sets the handle that it would have made to "none". Any call can
 *            fail with IL_ERR_INVALID_ARGUMENT (a NULL pointer, text that is not UTF-8, a bad option),
 *            IL_ERR_INVALID_HANDLE or IL_ERR_INTERNAL, and any that runs a model with IL_ERR_OUT_OF_MEMORY or
 *            IL_ERR_DEVICE_LOST.
 * Ownership  You release each handle that a call gives you, in any order. A handle whose id is 0 is "none". A stale or
 *            invented handle is an error, never a crash; a finalizer that runs after its runtime's can ignore that.
 *            Inputs are copied before the call returns, and no memory passes to you or from you.
 * Threading  Any function may be called from any thread. A session runs one job at a time.
 * Options    The call that takes an il_options copies it, and refuses an unknown key, a wrong type or a value out of
 *            range. "None" means all defaults. docs/api.md lists the keys.
 * Text       UTF-8, as a pointer and a length in bytes, at most 16 MiB. NULL with length 0 is empty. Paths, keys and
 *            roles end with a NUL.
 * Buffers    `out, cap, len` count elements. `*len` is set to the size needed. NULL with cap 0 only asks for that size;
 *            too small a buffer is IL_ERR_BUFFER_TOO_SMALL. Text gets a NUL where there is room, which `*len` leaves out.
 * Streams    The il_*_read_* functions instead take what fits, and `*len` is how much that was. Text comes in whole
 *            characters, so give it at least 4 bytes. A stream that a job doesn't have is empty.
 */

#ifndef INLAY_H
#define INLAY_H

/* Written by cbindgen from src/ffi. Do not edit: run `INLAY_UPDATE=1 cargo test --release --test generated`. */

#include <stddef.h>
#include <stdint.h>

/** As the length of a text: it ends at its first NUL. */
#define IL_NUL_TERMINATED SIZE_MAX

/** The il_options that is "none": all defaults. */
#ifdef __cplusplus
#define IL_DEFAULTS il_options()
#else
#define IL_DEFAULTS ((il_options){0})
#endif

/**
 * What il_abi_version() returns in the library that this header came with. It rises when the interface grows.
 */
#define IL_ABI_VERSION 2

/**
 * IL_OK, or one of the IL_ERR_ constants. Later versions may add more.
 */
typedef int32_t il_status;

/**
 * Why a call failed. It is yours: put one on the stack.
 */
typedef struct {
    /**
     * What the call returned.
     */
    il_status status;
    /**
     * The cause and the cure, in UTF-8 and ending with a NUL. Empty after success.
     */
    char message[1020];
} il_error;

/**
 * One of the IL_ADAPTER_ constants.
 */
typedef int32_t il_adapter_kind;

/**
 * Facts about a GPU adapter.
 */
typedef struct {
    /**
     * Set this to sizeof(il_adapter_info) before the call.
     */
    uint32_t struct_size;
    /**
     * What sort of device it is.
     */
    il_adapter_kind kind;
    /**
     * The adapter's name and graphics API, ending with a NUL.
     */
    char name[256];
} il_adapter_info;

/**
 * Settings by key.
 */
typedef struct {
    uint64_t id;
} il_options;

/**
 * The owner of the threads and the device.
 */
typedef struct {
    uint64_t id;
} il_runtime;

/**
 * Weights on a device, shared by any number of sessions.
 */
typedef struct {
    uint64_t id;
} il_model;

/**
 * Work that can outlast a frame.
 */
typedef struct {
    uint64_t id;
} il_job;

/**
 * One of the IL_BACKEND_ constants.
 */
typedef int32_t il_backend;

/**
 * Facts about a model.
 */
typedef struct {
    /**
     * Set this to sizeof(il_model_info) before the call.
     */
    uint32_t struct_size;
    /**
     * 1 if it has sessions and generates; 0 if it only embeds or reranks.
     */
    int32_t is_decoder;
    /**
     * The length of a row of logits.
     */
    int32_t vocab_size;
    /**
     * The length of a row of hidden state or of embeddings.
     */
    int32_t hidden_size;
    /**
     * The number of layers.
     */
    int32_t layers;
    /**
     * The most tokens in a session. For a model without sessions, the same as `max_text_tokens`.
     */
    int32_t context;
    /**
     * The most tokens in a text to embed or classify, or in a pair to rerank.
     */
    int32_t max_text_tokens;
    /**
     * The logits that it gives for a text or a pair, or 0 unless it reranks or classifies whole texts.
     */
    int32_t labels;
    /**
     * Where it runs.
     */
    il_backend backend;
    /**
     * The samples in a second of il_speak's audio, or 0 if it doesn't speak.
     */
    int32_t sample_rate;
    /**
     * The size of its matrices. A plan's `weight_bytes` is a little more, with their padding and the vectors.
     */
    uint64_t weight_bytes;
    /**
     * The `model_type` of its config, ending with a NUL.
     */
    char architecture[64];
    /**
     * The tier of CPU kernels or the adapter's name, ending with a NUL.
     */
    char device[256];
} il_model_info;

/**
 * An index into a model's vocabulary.
 */
typedef int32_t il_token;

/**
 * A set of named files that stands in for the file system.
 */
typedef struct {
    uint64_t id;
} il_source;

/**
 * Copies up to `size` bytes of a file, from `offset` on, into `buffer`. Returns how many, or 0 or less if it fails.
 *
 * A reader is called on any thread, but only while a call or a job that was given the source runs, and never at the
 * same time as another reader of that source. It must not call this library, throw or unwind. Mono waits at exit for
 * every thread that has called into it, so there release the runtime first.
 */
typedef int64_t (*il_reader)(void *user, uint64_t offset, void *buffer, size_t size);

/**
 * A LoRA adapter for one model.
 */
typedef struct {
    uint64_t id;
} il_lora;

/**
 * A sequence of tokens, with its KV cache and chat transcript.
 */
typedef struct {
    uint64_t id;
} il_session;

/**
 * A session's state at one moment.
 */
typedef struct {
    uint64_t id;
} il_snapshot;

/**
 * A label of a text, or of a span of it. It comes in arrays, so it never grows.
 */
typedef struct {
    /**
     * From the config's `id2label`, ending with a NUL. A span's has no "B-" or "I-" before it.
     */
    char name[128];
    /**
     * A probability, unless `scoring` gives logits. A span's is the mean of its words'.
     */
    float score;
    /**
     * The first byte of the span. A text's label spans all of it.
     */
    uint32_t start;
    /**
     * The byte after its last.
     */
    uint32_t end;
} il_label;

/**
 * One of the IL_FINISH_ constants. Later versions may add more: take one that you don't know as "cut short".
 */
typedef int32_t il_finish_reason;

/**
 * How a generation went.
 */
typedef struct {
    /**
     * Set this to sizeof(il_summary) before the call.
     */
    uint32_t struct_size;
    /**
     * Why it ended.
     */
    il_finish_reason finish_reason;
    /**
     * The tokens that it generated from.
     */
    int32_t prompt_tokens;
    /**
     * The prompt's tokens that the session had already run.
     */
    int32_t reused_tokens;
    /**
     * The tokens that it generated, or the frames that it spoke.
     */
    int32_t generated_tokens;
    /**
     * The guesses that `speculate` had it verify.
     */
    int32_t drafted_tokens;
    /**
     * The guesses that were right, and are among the generated tokens.
     */
    int32_t accepted_tokens;
    /**
     * From its start until the prompt had been run.
     */
    float prompt_ms;
    /**
     * From then until its end.
     */
    float generation_ms;
} il_summary;

/**
 * What a model would take on one back end. It leaves out the tokenizer.
 */
typedef struct {
    /**
     * Set this to sizeof(il_plan) before the call.
     */
    uint32_t struct_size;
    /**
     * The tokens that `session_bytes` is for.
     */
    int32_t context;
    /**
     * The tokens that sliding-window layers see, or 0 if there are none.
     */
    int32_t window;
    /**
     * 0. It keeps the next field at the same offset on every platform.
     */
    int32_t reserved;
    /**
     * Taken at load: the matrices as the back end holds them, with padding, and the vectors.
     */
    uint64_t weight_bytes;
    /**
     * Taken at load too, and shared by all sessions. It doesn't grow with the context.
     */
    uint64_t activation_bytes;
    /**
     * The keys and values that a session keeps for good.
     */
    uint64_t kv_bytes_per_token;
    /**
     * The keys and values that a session keeps only within the window.
     */
    uint64_t window_bytes_per_token;
    /**
     * One copy of the recurrent state.
     */
    uint64_t state_bytes;
    /**
     * The most that one session of `context` tokens holds while it runs, with its checkpoints and outputs. A job
     * that replaces its tokens, such as a restore, holds the old pages too until it ends.
     */
    uint64_t session_bytes;
} il_plan;

/**
 * Success.
 */
#define IL_OK 0

/**
 * An argument or an option is wrong.
 */
#define IL_ERR_INVALID_ARGUMENT 1

/**
 * A handle is "none", was released, is of another kind, or its runtime was released.
 */
#define IL_ERR_INVALID_HANDLE 2

/**
 * The buffer can't hold the output. `*len` is the size needed.
 */
#define IL_ERR_BUFFER_TOO_SMALL 3

/**
 * A file can't be read or written.
 */
#define IL_ERR_IO 4

/**
 * A model's files are damaged or contradict each other.
 */
#define IL_ERR_BAD_MODEL 5

/**
 * The input is valid, but this library can't run it.
 */
#define IL_ERR_UNSUPPORTED 6

/**
 * Host or device memory ran out.
 */
#define IL_ERR_OUT_OF_MEMORY 7

/**
 * There is no room for the tokens.
 */
#define IL_ERR_CONTEXT_FULL 8

/**
 * The session is running another job, or the job has not ended.
 */
#define IL_ERR_BUSY 9

/**
 * The job was cancelled.
 */
#define IL_ERR_CANCELLED 10

/**
 * No GPU adapter fits the request.
 */
#define IL_ERR_NO_DEVICE 11

/**
 * The GPU stopped working. A session's tokens can still be read.
 */
#define IL_ERR_DEVICE_LOST 12

/**
 * A snapshot is damaged.
 */
#define IL_ERR_BAD_SNAPSHOT 13

/**
 * A snapshot or a LoRA adapter belongs to another model, or a draft model has another tokenizer.
 */
#define IL_ERR_WRONG_MODEL 14

/**
 * A bug in this library. Please report it.
 */
#define IL_ERR_INTERNAL 15

/**
 * The model runs on the CPU.
 */
#define IL_BACKEND_CPU 1

/**
 * The model runs on a GPU adapter.
 */
#define IL_BACKEND_GPU 2

/**
 * A GPU with its own memory.
 */
#define IL_ADAPTER_DISCRETE 1

/**
 * A GPU that shares the CPU's memory.
 */
#define IL_ADAPTER_INTEGRATED 2

/**
 * A virtual GPU, or one of an unknown sort.
 */
#define IL_ADAPTER_OTHER 3

/**
 * A driver that runs on the CPU. `backend` = auto never takes one.
 */
#define IL_ADAPTER_SOFTWARE 4

/**
 * The model ended the generation.
 */
#define IL_FINISH_EOS 1

/**
 * A `stop` text came up.
 */
#define IL_FINISH_STOP 2

/**
 * The job reached `max_tokens` or `max_frames`, or had nothing to generate: `reply` was 0, or it scored `choices`.
 */
#define IL_FINISH_LENGTH 3

/**
 * The session is full.
 */
#define IL_FINISH_CONTEXT_FULL 4

/**
 * The job was cancelled.
 */
#define IL_FINISH_CANCELLED 5

/**
 * The model was stuck in a loop, and `stop_on_repetition` ended it.
 */
#define IL_FINISH_REPETITION 6

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, such as "0.1.0".
 *
 * Ownership: the text is static. Threading: never blocks. Errors: none.
 */
const char *il_version(void);

/**
 * The library's IL_ABI_VERSION. A program runs with any library whose number is at least its header's.
 *
 * Threading: never blocks. Errors: none.
 */
uint32_t il_abi_version(void);

/**
 * The name of a status's constant, such as "IL_ERR_BUSY", or "IL_ERR_UNKNOWN".
 *
 * Ownership: the text is static. Threading: never blocks. Errors: none.
 */
const char *il_status_name(il_status status);

/**
 * How many GPU adapters this machine has. It may be 0.
 *
 * Threading: blocks while the graphics drivers load. Errors: only the common ones.
 */
il_status il_adapter_count(size_t *out, il_error *error);

/**
 * Describes an adapter. They are listed best first, and the runtime option `adapter` takes the same index, as text.
 *
 * Threading: blocks while the graphics drivers load. Errors: IL_ERR_NO_DEVICE if `index` is past the last.
 */
il_status il_adapter_describe(size_t index, il_adapter_info *out, il_error *error);

/**
 * Makes an empty set of options. It belongs to no runtime, and can serve any number of calls.
 *
 * Ownership: release `*out` with il_options_release.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_options_create(il_options *out, il_error *error);

/**
 * Sets an integer, or a flag as 0 or 1. An integer also serves where a float is expected.
 *
 * Threading: never blocks.
 * Errors: only the common ones. The key is checked by the call that takes the options.
 */
il_status il_options_set_int(il_options options, const char *key, int64_t value, il_error *error);

/**
 * Sets a float.
 *
 * Threading: never blocks.
 * Errors: only the common ones. The key is checked by the call that takes the options.
 */
il_status il_options_set_float(il_options options, const char *key, double value, il_error *error);

/**
 * Sets a text, or a choice by its name. It also serves as a list of one.
 *
 * Threading: never blocks.
 * Errors: only the common ones. The key is checked by the call that takes the options.
 */
il_status il_options_set_text(il_options options, const char *key, const char *text, size_t n, il_error *error);

/**
 * Sets a JSON document. An array of strings also serves as a list, and so [] as an empty one.
 *
 * Threading: never blocks.
 * Errors: only the common ones. The key and the JSON are checked by the call that takes the options.
 */
il_status il_options_set_json(il_options options, const char *key, const char *json, size_t n, il_error *error);

/**
 * Sets an object, such as `lora`, `source` or `draft_model`, by its handle's id. 0 is "none".
 *
 * Threading: never blocks.
 * Errors: only the common ones. The key and the handle are checked by the call that takes the options.
 */
il_status il_options_set_handle(il_options options, const char *key, uint64_t id, il_error *error);

/**
 * Appends a text to a list, such as `stop`.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_INVALID_ARGUMENT if the key holds a number or JSON.
 */
il_status il_options_add_text(il_options options, const char *key, const char *text, size_t n, il_error *error);

/**
 * Releases a set of options. Calls that took it have their own copy. Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_options_release(il_options options, il_error *error);

/**
 * Opens the device and starts the threads. One runtime serves any number of models.
 *
 * Options: `backend`, `adapter`, `threads`, `drive`, `cpu_kernels`, `gpu_kernels`, `cache_dir`, `cache_limit`,
 * `gpu_slice_us`, `memory_limit`, `workers`, `thread_priority`, `cpus`.
 *
 * Ownership: release `*out` with il_runtime_release.
 * Threading: blocks while the graphics drivers load, the kernels are checked and an integrated GPU is measured, unless
 * `backend` is cpu.
 * Errors: IL_ERR_NO_DEVICE if `backend` is gpu, or `adapter` is set, and no adapter works; IL_ERR_UNSUPPORTED if this
 * CPU lacks the `cpu_kernels`, or this system can't keep threads to `cpus`;
 * IL_ERR_IO if a GPU is opened and the `cache_dir` can't be made.
 */
il_status il_runtime_create(il_options options, il_runtime *out, il_error *error);

/**
 * Works on the runtime's jobs for about `budget_us` microseconds. With `drive` = manual, call it once a frame.
 * `jobs_left`, which may be NULL, gets the number of jobs that have not ended.
 *
 * Threading: returns early rather than wait for the GPU, or for another thread that is doing the work. So call it
 * once a frame, and use il_job_wait to do nothing else.
 * Errors: only the common ones. A job's error goes to that job.
 */
il_status il_runtime_step(il_runtime runtime, uint32_t budget_us, uint32_t *jobs_left, il_error *error);

/**
 * Lends this thread for about `budget_us` microseconds to a runtime with `workers` = host, which starts none of its
 * own. Call it from up to `threads` of your job system's threads at once, and they share each step. `jobs_left`, which
 * may be NULL, gets the number of jobs that have not ended.
 *
 * Threading: returns early if there is nothing to do. It also takes up the work that can't be cut into slices, such as
 * reading a tokenizer or writing a save, and may then run far over: don't make a frame wait for it. It needs 1 MiB of
 * stack.
 * Errors: IL_ERR_INVALID_ARGUMENT if the runtime has threads of its own. A job's error goes to that job.
 */
il_status il_runtime_work(il_runtime runtime, uint32_t budget_us, uint32_t *jobs_left, il_error *error);

/**
 * Sleeps until any of the runtime's jobs may have made output or progress, or ended, since `*seen` was last set, or
 * for `timeout_ms`: 0 only polls, and -1 has no limit. Start `*seen` at 0. The call changes it if there is news.
 *
 * With this call one thread can serve any number of jobs, as futures need: poll each after every call, and once when
 * it starts.
 *
 * Threading: never does work, so with `drive` = manual it waits for another thread's steps.
 * Errors: IL_ERR_INVALID_HANDLE if the runtime is released meanwhile.
 */
il_status il_runtime_watch(il_runtime runtime, int32_t timeout_ms, uint64_t *seen, il_error *error);

/**
 * Stops all work until il_runtime_resume. Once it returns, the GPU has finished what it was sent and gets no more, as a
 * mobile system demands of an app in the background. Jobs can still be started and cancelled, and a blocking call waits
 * for the runtime to resume. But snapshots can be saved and read meanwhile, unless they are full ones of a model on a GPU.
 *
 * Threading: waits for at most one slice of work, and for the GPU's submission in flight.
 * Errors: only the common ones.
 */
il_status il_runtime_pause(il_runtime runtime,
                           il_error *error);

/**
 * Undoes any number of calls to il_runtime_pause.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_runtime_resume(il_runtime runtime, il_error *error);

/**
 * Reads the log, a stream of lines: which device each model runs on and why, and warnings. The last 64 KiB are kept.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_runtime_read_log(il_runtime runtime, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Finishes the runtime's saves, cancels its other jobs, joins its threads, and releases its models, sessions, snapshots
 * and jobs. Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards, whatever the status.
 * Threading: blocks until its threads have ended. Calls that other threads are blocked in fail with
 * IL_ERR_INVALID_HANDLE.
 * Errors: that of a save which has failed, unless its job has given you that error already.
 */
il_status il_runtime_release(il_runtime runtime, il_error *error);

/**
 * Loads a Hugging Face folder or a GGUF file. It fails if a file is written to while it is being read, and its
 * files are not used afterwards, but for one that holds per-layer embeddings.
 *
 * Options: `weights`, `precision`, `kv`, `guards`, `prediction_head`, `assistant`, `source`, `priority`,
 * `chat_template`.
 *
 * Ownership: release `*out` with il_model_release.
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: IL_ERR_IO for a missing file; IL_ERR_BAD_MODEL for a damaged one; IL_ERR_UNSUPPORTED for an architecture
 * or a setting that this library lacks.
 */
il_status il_model_load(il_runtime runtime, const char *path, il_options options, il_model *out, il_error *error);

/**
 * Starts il_model_load as a job. il_job_take_model gives the model.
 *
 * After a cancel or a failure, a file on the disk stays open only until a read that has begun is over.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: returns at once. But with `drive` = manual and `threads` = 1 no thread may be started, so this call
 * itself reads the headers and the tokenizer and compiles the pipelines.
 * Errors: those of il_model_load, here or as the job's error.
 */
il_status il_model_load_async(il_runtime runtime, const char *path, il_options options, il_job *out, il_error *error);

/**
 * Gives the facts about a model.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_model_describe(il_model model, il_model_info *out, il_error *error);

/**
 * Turns text into tokens.
 *
 * Options: `add_special`, `parse_special`.
 *
 * Threading: tokenises on this thread.
 * Errors: IL_ERR_BUFFER_TOO_SMALL; IL_ERR_UNSUPPORTED if the model has no tokenizer.
 */
il_status il_tokenize(il_model model,
                      const char *text,
                      size_t n,
                      il_options options,
                      il_token *out,
                      size_t cap,
                      size_t *len,
                      il_error *error);

/**
 * Turns tokens into text. Bytes that aren't UTF-8 become U+FFFD.
 *
 * Options: `skip_special`.
 * Threading: works on this thread.
 * Errors: IL_ERR_INVALID_ARGUMENT for a token outside the vocabulary; IL_ERR_BUFFER_TOO_SMALL; IL_ERR_UNSUPPORTED if
 * the model has no tokenizer.
 */
il_status il_detokenize(il_model model,
                        const il_token *tokens,
                        size_t count,
                        il_options options,
                        char *out,
                        size_t cap,
                        size_t *len,
                        il_error *error);

/**
 * Gives the `count` rows of `hidden_size` floats that il_decode_embeds takes in place of these tokens.
 *
 * Options: `priority`.
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: IL_ERR_INVALID_ARGUMENT for a token outside the vocabulary; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_token_embeddings(il_model model,
                              const il_token *tokens,
                              size_t count,
                              il_options options,
                              float *out,
                              size_t cap,
                              size_t *len,
                              il_error *error);

/**
 * Releases a model. Its sessions, snapshots and jobs go on working, and its memory is freed with the last of them.
 * Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_model_release(il_model model, il_error *error);

/**
 * Makes an empty source: a set of named files that stands in for the file system, so that a model inside an APK or a
 * pak needs no copy on disk. It belongs to no runtime.
 *
 * Names are paths with `/` between their parts, such as "npc/config.json". Give the source to il_model_load,
 * il_model_plan or il_lora_load as the option `source`. Their `path` then names a file or a folder in it, and ""
 * names all of it. They use the files that it has when they begin.
 *
 * Ownership: release `*out` with il_source_release.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_source_create(il_source *out, il_error *error);

/**
 * Adds a file that is `size` bytes of the file at `path`, from `offset` on. They may lie at any alignment.
 *
 * Threading: never blocks. The file is opened by the calls that use the source.
 * Errors: IL_ERR_INVALID_ARGUMENT if the source has that name already.
 */
il_status il_source_add_range(il_source source,
                              const char *name,
                              const char *path,
                              uint64_t offset,
                              uint64_t size,
                              il_error *error);

/**
 * Adds a file that is in memory, at any alignment.
 *
 * Ownership: the bytes are borrowed, not copied. They must stay as they are while a call or a job that was given the
 * source runs. Once that has ended, or was cancelled, they aren't touched again.
 * Threading: never blocks.
 * Errors: IL_ERR_INVALID_ARGUMENT if the source has that name already.
 */
il_status il_source_add_memory(il_source source, const char *name, const void *bytes, size_t size, il_error *error);

/**
 * Adds a file of `size` bytes that `reader` gives. It is asked for at most 1 MiB at a time, not in order, and for
 * most bytes twice.
 *
 * Ownership: `reader` and `user` are borrowed, as memory is by il_source_add_memory.
 * Threading: never blocks.
 * Errors: IL_ERR_INVALID_ARGUMENT if the source has that name already.
 */
il_status il_source_add_reader(il_source source,
                               const char *name,
                               uint64_t size,
                               il_reader reader,
                               void *user,
                               il_error *error);

/**
 * Releases a source. Jobs that were given it go on. Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_source_release(il_source source, il_error *error);

/**
 * Loads a LoRA adapter for this model, whatever format the model's weights have: a folder that PEFT saved, or a GGUF
 * file. A session takes it as the option `lora`. Its files are not used afterwards.
 *
 * Options: `scale`, `source`, `priority`.
 *
 * Ownership: release `*out` with il_lora_release.
 * Threading: blocks until it is done.
 * Errors: IL_ERR_IO for a missing file; IL_ERR_BAD_MODEL for a damaged one; IL_ERR_WRONG_MODEL if it doesn't fit the
 * model; IL_ERR_UNSUPPORTED if it is more than a plain LoRA; IL_ERR_OUT_OF_MEMORY.
 */
il_status il_lora_load(il_model model, const char *path, il_options options, il_lora *out, il_error *error);

/**
 * Starts il_lora_load as a job. il_job_take_lora gives the adapter.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: returns at once. But with `drive` = manual and `threads` = 1 this call itself does the work.
 * Errors: those of il_lora_load, here or as the job's error.
 */
il_status il_lora_load_async(il_model model, const char *path, il_options options, il_job *out, il_error *error);

/**
 * Takes the LoRA adapter that a job has loaded. It can be taken once.
 *
 * Ownership: release `*out` with il_lora_release.
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; the job's own error; IL_ERR_INVALID_ARGUMENT if it has no adapter.
 */
il_status il_job_take_lora(il_job job, il_lora *out, il_error *error);

/**
 * Releases a LoRA adapter. Its sessions go on working, and its memory is freed with the last of them, or on a GPU at the
 * model's next step after that. Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_lora_release(il_lora lora,
                          il_error *error);

/**
 * Starts an empty session. It takes memory only as it fills.
 *
 * Options: `context`, `prefix_cache`, `trust_group`, `lora`. It also takes those of il_chat, such as `tools`,
 * `temperature` and `overflow`, as the defaults of the session's calls: all but the constraints, `choices`, `reply`
 * and `continue_reply`.
 *
 * Ownership: release `*out` with il_session_release.
 * Threading: never blocks.
 * Errors: IL_ERR_UNSUPPORTED if the model is an encoder; IL_ERR_INVALID_ARGUMENT if `context` is above the model's.
 */
il_status il_session_create(il_model model, il_options options, il_session *out, il_error *error);

/**
 * Appends tokens and runs them: any number that fits the context.
 *
 * Options: `outputs`, `trace`, `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread. Calls on different sessions are batched
 * together.
 * Errors: IL_ERR_INVALID_ARGUMENT for no tokens, or one outside the vocabulary; IL_ERR_CONTEXT_FULL; IL_ERR_BUSY if
 * the session is running a job.
 */
il_status il_decode(il_session session, const il_token *tokens, size_t count, il_options options, il_error *error);

/**
 * Starts il_decode as a job. It is all or nothing: cancelled, it ends with IL_ERR_CANCELLED and the session is as it
 * was.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: never blocks.
 * Errors: those of il_decode.
 */
il_status il_decode_async(il_session session,
                          const il_token *tokens,
                          size_t count,
                          il_options options,
                          il_job *out,
                          il_error *error);

/**
 * Appends `count` rows of `hidden_size` floats in place of tokens' embeddings, and runs them.
 *
 * Options: `outputs`, `trace`, `priority`.
 *
 * Threading: as il_decode.
 * Errors: IL_ERR_INVALID_ARGUMENT for no rows, or a number that isn't finite and under 2^64; IL_ERR_CONTEXT_FULL;
 * IL_ERR_BUSY if the session is running a job.
 */
il_status il_decode_embeds(il_session session, const float *rows, size_t count, il_options options, il_error *error);

/**
 * Starts il_decode_embeds as a job. It is all or nothing: cancelled, it ends with IL_ERR_CANCELLED and the session
 * is as it was.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: never blocks.
 * Errors: those of il_decode_embeds.
 */
il_status il_decode_embeds_async(il_session session,
                                 const float *rows,
                                 size_t count,
                                 il_options options,
                                 il_job *out,
                                 il_error *error);

/**
 * Gives the `vocab_size` logits of the last position, or those of each row of a decode with `outputs` = all.
 *
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: IL_ERR_INVALID_ARGUMENT if the session is empty, or its last decode had `outputs` = none;
 * IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_logits(il_session session, float *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives the hidden state after the final norm: `hidden_size` floats for each row that il_logits has.
 *
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: those of il_logits.
 */
il_status il_hidden(il_session session, float *out, size_t cap, size_t *len, il_error *error);

/**
 * Picks a token from the last logits. It is not appended: pass it to il_decode for that.
 *
 * Options: `temperature`, `top_k`, `top_p`, `min_p`, `repeat_penalty`, `frequency_penalty`, `presence_penalty`,
 * `penalty_window`, `dry_multiplier`, `dry_base`, `dry_allowed_length`, `dry_sequence_breakers`, `banned_texts`,
 * `logit_bias`, `seed`.
 *
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: IL_ERR_INVALID_ARGUMENT if the session is empty, or its last decode had `outputs` = none; IL_ERR_BAD_MODEL
 * if the logits aren't finite.
 */
il_status il_sample(il_session session, il_options options, il_token *out, il_error *error);

/**
 * Gives each layer's output at the last position, `layers` rows of `hidden_size` floats, after a decode with `trace` =
 * 1.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_INVALID_ARGUMENT if the last decode kept no trace; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_trace(il_session session, float *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives every token that the session holds, with -1 for a row that was given as an embedding.
 *
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_session_tokens(il_session session, il_token *out, size_t cap, size_t *len, il_error *error);

/**
 * Keeps the first `length` tokens, and the messages whose text is all within them. 0 resets the session.
 * Otherwise the last token is run again, so that il_logits works.
 *
 * Threading: blocks until it is done, and may do the work on this thread. It has priority 0, so tokens that must be
 * run again wait for jobs of a higher one. il_session_rewind_async takes `priority`.
 * Errors: IL_ERR_INVALID_ARGUMENT if the session is shorter; IL_ERR_BUSY if the session is running a job.
 */
il_status il_session_rewind(il_session session, size_t length, il_error *error);

/**
 * Starts il_session_rewind as a job. It is all or nothing: cancelled, it ends with IL_ERR_CANCELLED and the session
 * is as it was.
 *
 * Options: `priority`.
 * Ownership: release `*out` with il_job_release.
 * Threading: never blocks.
 * Errors: those of il_session_rewind.
 */
il_status il_session_rewind_async(il_session session, size_t length, il_options options, il_job *out, il_error *error);

/**
 * Makes a new session with the same state. The two share their KV pages, and neither affects the other.
 *
 * Options: those of il_session_create. They default to this session's. With another `lora` the fork has no
 * logits yet, and its first job runs all its tokens again.
 *
 * Ownership: release `*out` with il_session_release.
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: IL_ERR_CONTEXT_FULL if the tokens don't fit the new `context`.
 */
il_status il_session_fork(il_session session, il_options options, il_session *out, il_error *error);

/**
 * Releases a session. A job that it is running goes on. Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_session_release(il_session session, il_error *error);

/**
 * Captures the session's tokens, cache, last outputs and transcript, and the state of a running generation. The
 * snapshot never changes, and shares the cache's pages rather than copying them.
 *
 * Options: `kind`.
 *
 * Ownership: release `*out` with il_snapshot_release. It may outlive the session.
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: only the common ones.
 */
il_status il_kv_snapshot(il_session session, il_options options, il_snapshot *out, il_error *error);

/**
 * Gives the session the state of a snapshot of the same weights, whatever its back end, runtime and settings were.
 *
 * Options: `replay`, `priority`.
 *
 * Ownership: the snapshot stays yours, and can be restored any number of times.
 * Threading: returns at once for a full snapshot that was taken on the same il_model. Otherwise it blocks until it is
 * done, and may do the work on this thread.
 * Errors: IL_ERR_WRONG_MODEL if the snapshot is of other weights; IL_ERR_BAD_SNAPSHOT if it is damaged;
 * IL_ERR_UNSUPPORTED if it is of a later format;
 * IL_ERR_CONTEXT_FULL; IL_ERR_BUSY if the session is running a job.
 */
il_status il_kv_restore(il_session session, il_snapshot snapshot, il_options options, il_error *error);

/**
 * Starts il_kv_restore as a job. It is all or nothing: cancelled, it ends with IL_ERR_CANCELLED and the session is as
 * it was.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: returns at once, unless the snapshot was taken in another runtime and il_snapshot_export_async has not
 * made its bytes. Then it waits for them.
 * Errors: those of il_kv_restore, here or as the job's error.
 */
il_status il_kv_restore_async(il_session session,
                              il_snapshot snapshot,
                              il_options options,
                              il_job *out,
                              il_error *error);

/**
 * Writes a snapshot to a file, durably. A crash at any moment leaves either the old file or the new one, whole.
 *
 * Options: `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: IL_ERR_IO, which leaves the old file as it was; IL_ERR_BAD_SNAPSHOT for damaged bytes from
 * il_snapshot_write, and IL_ERR_UNSUPPORTED for those of a later format.
 */
il_status il_snapshot_save(il_snapshot snapshot, const char *path, il_options options, il_error *error);

/**
 * Starts il_snapshot_save as a job.
 *
 * Ownership: release `*out` with il_job_release. The snapshot may be released at once.
 * Threading: returns at once. But with `drive` = manual and `threads` = 1 no thread may be started, so this call
 * itself saves.
 * Errors: those of il_snapshot_save, here or as the job's error.
 */
il_status il_snapshot_save_async(il_snapshot snapshot,
                                 const char *path,
                                 il_options options,
                                 il_job *out,
                                 il_error *error);

/**
 * Reads and checks a file that il_snapshot_save wrote. The file is not used afterwards.
 *
 * Options: `priority`.
 *
 * Ownership: release `*out` with il_snapshot_release.
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: IL_ERR_IO; IL_ERR_BAD_SNAPSHOT if the file is cut off or damaged; IL_ERR_UNSUPPORTED if it is whole, but
 * of a later format.
 */
il_status il_snapshot_load(il_runtime runtime, const char *path, il_options options, il_snapshot *out, il_error *error);

/**
 * Starts il_snapshot_load as a job. il_job_take_snapshot gives the snapshot.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: returns at once. But with `drive` = manual and `threads` = 1 no thread may be started, so this call
 * itself reads the file.
 * Errors: those of il_snapshot_load, here or as the job's error.
 */
il_status il_snapshot_load_async(il_runtime runtime,
                                 const char *path,
                                 il_options options,
                                 il_job *out,
                                 il_error *error);

/**
 * Takes the snapshot of an il_snapshot_load_async that has ended. It can be taken once.
 *
 * Ownership: release `*out` with il_snapshot_release.
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; the job's own error; IL_ERR_INVALID_ARGUMENT if it has no snapshot.
 */
il_status il_job_take_snapshot(il_job job, il_snapshot *out, il_error *error);

/**
 * Gives the number of a snapshot's bytes, which are those of its file. It doesn't make them.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_snapshot_size(il_snapshot snapshot, uint64_t *out, il_error *error);

/**
 * Reads as many of a snapshot's bytes from `offset` on as fit. `*len` is the count written, and 0 at the end.
 *
 * Threading: the first call makes the bytes, and blocks until it has, unless il_snapshot_export_async did that.
 * Errors: IL_ERR_INVALID_ARGUMENT if `offset` is past the end; IL_ERR_BUSY if the bytes are yet to be made from a
 * GPU's pages, and the runtime is paused.
 */
il_status il_snapshot_read(il_snapshot snapshot,
                           uint64_t offset,
                           uint8_t *out,
                           size_t cap,
                           size_t *len,
                           il_error *error);

/**
 * Starts a job that makes a snapshot's bytes, so that il_snapshot_read never blocks. The snapshot keeps them until it
 * is released.
 *
 * Options: `priority`.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: never blocks.
 * Errors: IL_ERR_OUT_OF_MEMORY.
 */
il_status il_snapshot_export_async(il_snapshot snapshot, il_options options, il_job *out, il_error *error);

/**
 * Makes room for a snapshot of `size` bytes, which il_snapshot_write fills. They are checked when it is restored or
 * saved.
 *
 * Ownership: release `*out` with il_snapshot_release.
 * Threading: never blocks.
 * Errors: IL_ERR_OUT_OF_MEMORY.
 */
il_status il_snapshot_create(il_runtime runtime, uint64_t size, il_snapshot *out, il_error *error);

/**
 * Copies `n` bytes to `offset` of a snapshot from il_snapshot_create, in any order.
 *
 * Threading: copies on this thread.
 * Errors: IL_ERR_INVALID_ARGUMENT if they don't fit, or once the snapshot has been restored, saved or read.
 */
il_status il_snapshot_write(il_snapshot snapshot, uint64_t offset, const uint8_t *bytes, size_t n, il_error *error);

/**
 * Releases a snapshot. Sessions that were restored from it, and jobs that use it, are not affected. Releasing "none"
 * succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_snapshot_release(il_snapshot snapshot, il_error *error);

/**
 * Starts a job that continues from the session's tokens. The session keeps every token that the job has streamed,
 * even if the job fails. Cancelled, the job ends with IL_OK and IL_FINISH_CANCELLED. If the tokens end with a chat's
 * reply, the text is added to that message.
 *
 * Options: those of il_sample, `max_tokens`, `stop`, `stop_on_repetition`, `ignore_eos`, `logprobs`, `resume`,
 * `priority`, and one of `json_schema`, `regex`, `grammar` and `choices`. docs/generation.md describes them.
 * `speculate`, `draft_model`, `draft_depth`, `draft_branches`, `draft_nodes` and `draft_adaptive` give the same tokens
 * sooner: see docs/speculation.md.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: checks a constraint on this thread, and then returns. The job compiles it.
 * Errors: IL_ERR_INVALID_ARGUMENT if the session is empty, or has nothing to resume; IL_ERR_UNSUPPORTED for a schema
 * keyword that can't be enforced, or a prediction head that the model lacks; IL_ERR_WRONG_MODEL if `draft_model` has
 * another tokenizer; IL_ERR_BUSY if the session is running a job.
 */
il_status il_generate(il_session session, il_options options, il_job *out, il_error *error);

/**
 * Replaces the transcript with [{"role": "user", "content": "Hello"}, ...], and starts a job that answers it as
 * il_generate does. Only the tokens after those that the session already holds are run. The answer joins the
 * transcript. Message text never becomes a control token. The session has the messages once this returns,
 * whatever becomes of the job: if it is cancelled before it has answered, il_generate with `resume` = 1 answers them.
 *
 * Options: those of il_generate but `resume`; `tools`, `tool_choice`, `template_args`, `date`, `reply`,
 * `continue_reply`, `overflow`. docs/chat.md describes them.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: renders the template, tokenises and checks a constraint on this thread, and then returns.
 * Errors: IL_ERR_UNSUPPORTED if the model has no chat template; IL_ERR_INVALID_ARGUMENT if the template refuses the
 * messages, or would leave one out; IL_ERR_CONTEXT_FULL if they don't fit; IL_ERR_BUSY if the session is running a job.
 */
il_status il_chat(il_session session,
                  const char *messages_json,
                  size_t n,
                  il_options options,
                  il_job *out,
                  il_error *error);

/**
 * Adds one message of plain text to the transcript, and answers as il_chat does. `role` is usually "user". A
 * "system" message sets the persona, or later tells it what has happened. With `reply` = 0 it isn't answered, and the
 * job may be released at once.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: as il_chat.
 * Errors: those of il_chat; IL_ERR_INVALID_ARGUMENT if the session holds tokens that belong to no message, such as
 * those of il_decode, because they would be lost.
 */
il_status il_say(il_session session,
                 const char *role,
                 const char *text,
                 size_t n,
                 il_options options,
                 il_job *out,
                 il_error *error);

/**
 * Gives the text that il_chat would tokenise for the same messages and options. It is for reading: it doesn't show
 * which control tokens are a message's mere text.
 *
 * Threading: renders on this thread.
 * Errors: those of il_chat_tokenize.
 */
il_status il_chat_render(il_model model,
                         const char *messages_json,
                         size_t n,
                         il_options options,
                         char *out,
                         size_t cap,
                         size_t *len,
                         il_error *error);

/**
 * Gives the tokens that il_chat would run for the same messages and options.
 *
 * Threading: renders and tokenises on this thread.
 * Errors: IL_ERR_UNSUPPORTED if the model has no chat template; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_chat_tokenize(il_model model,
                           const char *messages_json,
                           size_t n,
                           il_options options,
                           il_token *out,
                           size_t cap,
                           size_t *len,
                           il_error *error);

/**
 * Gives the chat transcript, as JSON that il_chat takes. It has the messages that `overflow` dropped too.
 *
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_session_messages(il_session session, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives the number of messages in the transcript. A reply counts from its first token.
 *
 * Threading: never blocks. During a job it sees the last committed token.
 * Errors: only the common ones.
 */
il_status il_session_message_count(il_session session, size_t *out, il_error *error);

/**
 * Takes back the last `count` messages. Like the other edits it runs nothing: the session's next job runs the tokens
 * that have changed, and until then it has no logits and no generation to resume.
 *
 * Threading: renders and tokenises on this thread, and then returns.
 * Errors: IL_ERR_INVALID_ARGUMENT if the session has fewer messages, or tokens that belong to none; IL_ERR_BUSY if it
 * is running a job.
 */
il_status il_session_undo(il_session session, size_t count, il_error *error);

/**
 * Replaces the system prompt, or gives the chat one. An empty text removes it. The other messages stay.
 *
 * Threading: as il_session_undo.
 * Errors: those of il_say.
 */
il_status il_session_set_system_prompt(il_session session, const char *text, size_t n, il_error *error);

/**
 * Cuts the last reply to the first `bytes` of its text, such as those that a player heard before interrupting. Its
 * calls go too. 0 removes the reply, and succeeds if there is none.
 *
 * Threading: as il_session_undo.
 * Errors: IL_ERR_INVALID_ARGUMENT if the chat doesn't end with a reply of that many bytes, or the session has tokens
 * that belong to no message; IL_ERR_BUSY if it is running a job.
 */
il_status il_session_cut_reply(il_session session, size_t bytes, il_error *error);

/**
 * Gives a snapshot's chat transcript, as JSON that il_chat takes. It needs no model.
 *
 * Threading: never waits for a job. For a snapshot of bytes it checks and parses their header on this thread.
 * Errors: IL_ERR_BAD_SNAPSHOT if the header is damaged; IL_ERR_UNSUPPORTED if it is of a later format;
 * IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_snapshot_messages(il_snapshot snapshot, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives the number of tool calls that a generation made, once it has ended.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it is not a
 * generation.
 */
il_status il_job_tool_call_count(il_job job, size_t *out, il_error *error);

/**
 * Gives the name of the tool that call number `index` is to.
 *
 * Threading: never blocks.
 * Errors: those of il_job_tool_call_count; IL_ERR_INVALID_ARGUMENT if there is no such call; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_job_tool_name(il_job job, size_t index, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives one argument of call number `index`: a string as its own text, and any other value as JSON, such as `12` or
 * `true`. `name` is the argument's name, or a JSON Pointer into the arguments such as "/target/x" or "/items/0". An
 * empty one gives them all. `*found` is 0, and the text empty, if the call has no such argument; it may be NULL.
 *
 * Threading: never blocks.
 * Errors: those of il_job_tool_name.
 */
il_status il_job_tool_argument(il_job job,
                               size_t index,
                               const char *name,
                               char *out,
                               size_t cap,
                               size_t *len,
                               int32_t *found,
                               il_error *error);

/**
 * Appends `tokens[0]`, and then those of the other tokens, which are guesses, that il_sample would have picked one by
 * one. They are all run at once, so the output is that of il_decode and il_sample in fewer steps. `count` is 1 to 64.
 *
 * `parents` makes them a tree: it has -1, and then for each guess the index of the earlier token that it would follow.
 * NULL makes them a chain. `*last` is the index of the last token that was appended, and `*next` the token that was
 * picked to follow it. That one is not appended: pass it first in the next call.
 *
 * Options: those of il_sample, `priority`.
 *
 * Threading: as il_decode.
 * Errors: those of il_decode; IL_ERR_INVALID_ARGUMENT for too many tokens, or a parent that isn't an earlier index.
 */
il_status il_verify(il_session session,
                    const il_token *tokens,
                    const int32_t *parents,
                    size_t count,
                    il_options options,
                    size_t *last,
                    il_token *next,
                    il_error *error);

/**
 * Starts il_verify as a job. It is all or nothing. When it has ended, il_job_verdict gives its outcome, and
 * il_job_read_tokens the guesses that were appended and then the next token.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: never blocks.
 * Errors: those of il_verify.
 */
il_status il_verify_async(il_session session,
                          const il_token *tokens,
                          const int32_t *parents,
                          size_t count,
                          il_options options,
                          il_job *out,
                          il_error *error);

/**
 * Gives il_verify's `last` and `next`, for a job of il_verify_async that has ended.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT for another kind
 * of job.
 */
il_status il_job_verdict(il_job job, size_t *last, il_token *next, il_error *error);

/**
 * Embeds `count` texts, and writes their vectors end to end. If `lengths` is NULL, each text ends with a NUL.
 * `token_counts`, which may be NULL, gets each whole text's tokens. Asking only for the size reads no text. Unless
 * `truncate` is set, a text beyond the model's limit is run in windows, which count by their length.
 *
 * Options: `prompt_name`, `parse_special`, `normalize`, `pooling`, `dimensions`, `truncate`, `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread. Calls from several threads are batched
 * together.
 * Errors: IL_ERR_CONTEXT_FULL if a text is too long and `truncate` is 0; IL_ERR_UNSUPPORTED for a cross-encoder or
 * another classifier, unless `pooling` is set; IL_ERR_BAD_MODEL if the results overflow; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_embed(il_model model,
                   const char *const *texts,
                   const size_t *lengths,
                   size_t count,
                   il_options options,
                   float *out,
                   size_t cap,
                   size_t *len,
                   int32_t *token_counts,
                   il_error *error);

/**
 * Starts il_embed as a job. il_job_read_floats gives the vectors in order, as they are made. Afterwards
 * il_job_dimensions and il_job_token_counts describe them.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: tokenises within the call, on up to the runtime's `threads`, and then returns.
 * Errors: those of il_embed.
 */
il_status il_embed_async(il_model model,
                         const char *const *texts,
                         const size_t *lengths,
                         size_t count,
                         il_options options,
                         il_job *out,
                         il_error *error);

/**
 * Gives a vector for each token of `count` texts, end to end, as late interaction needs: the model's last hidden
 * state, before any pooling or Dense module. `offsets`, which may be NULL, gets `count` + 1 entries: each text's first
 * vector, and then the number of vectors. Asking only for the size tokenises, and fills `offsets` too. Unless
 * `truncate` is set, a text may have more vectors than the model's limit.
 *
 * Options: `prompt_name`, `parse_special`, `normalize`, `dimensions`, `truncate`, `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: those of il_embed.
 */
il_status il_embed_tokens(il_model model,
                          const char *const *texts,
                          const size_t *lengths,
                          size_t count,
                          il_options options,
                          float *out,
                          size_t cap,
                          size_t *len,
                          size_t *offsets,
                          int32_t *token_counts,
                          il_error *error);

/**
 * Starts il_embed_tokens as a job. il_job_read_floats gives the vectors in order. Afterwards il_job_dimensions,
 * il_job_offsets and il_job_token_counts describe them.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: tokenises within the call, on up to the runtime's `threads`, and then returns.
 * Errors: those of il_embed.
 */
il_status il_embed_tokens_async(il_model model,
                                const char *const *texts,
                                const size_t *lengths,
                                size_t count,
                                il_options options,
                                il_job *out,
                                il_error *error);

/**
 * Scores `count` documents against a query with a cross-encoder, and writes each one's raw logits: `labels` of them,
 * usually one. A decoder that reranks gives one, its logit of "yes" less that of "no". `lengths` and `token_counts`
 * are as in il_embed, but the counts are of whole pairs. Unless `truncate` is set, a pair beyond the model's limit
 * gets the logits of its best window.
 *
 * Options: `prompt_name`, `parse_special`, `truncate`, `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: IL_ERR_UNSUPPORTED if the model can't rerank; IL_ERR_CONTEXT_FULL if a pair is too long and
 * `truncate` is 0, or the query has 64 times the limit; IL_ERR_BAD_MODEL if the results overflow;
 * IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_rerank(il_model model,
                    const char *query,
                    size_t n,
                    const char *const *documents,
                    const size_t *lengths,
                    size_t count,
                    il_options options,
                    float *out,
                    size_t cap,
                    size_t *len,
                    int32_t *token_counts,
                    il_error *error);

/**
 * Starts il_rerank as a job. il_job_read_floats gives the logits in order, and il_job_token_counts the counts.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: tokenises within the call, on up to the runtime's `threads`, and then returns.
 * Errors: those of il_rerank.
 */
il_status il_rerank_async(il_model model,
                          const char *query,
                          size_t n,
                          const char *const *documents,
                          const size_t *lengths,
                          size_t count,
                          il_options options,
                          il_job *out,
                          il_error *error);

/**
 * Gives the length of each vector of an embedding that has ended, or the number of labels of a reranking.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it neither
 * embeds nor reranks.
 */
il_status il_job_dimensions(il_job job, size_t *out, il_error *error);

/**
 * Gives each whole text's tokens, for an embedding, a reranking or a classification that has ended.
 *
 * Threading: never blocks.
 * Errors: those of il_job_dimensions; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_job_token_counts(il_job job, int32_t *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives each text's first vector or label, and then the number of them, for an embedding, a reranking or a
 * classification that has ended.
 *
 * Threading: never blocks.
 * Errors: those of il_job_dimensions; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_job_offsets(il_job job, size_t *out, size_t cap, size_t *len, il_error *error);

/**
 * Classifies `count` texts, and writes one text's labels after another's. A text has each of the model's `labels`,
 * best first, or the best `max_labels`. With a token classifier it has its spans in order, and may have none.
 * `offsets`, which may be NULL, gets `count` + 1 entries: each text's first label, and then the number of labels.
 * `lengths` and `token_counts` are as in il_embed. Unless `truncate` is set, a text beyond the model's limit is run in
 * windows. Asking only for the size runs the model too, so where the number of spans is unknown, use
 * il_classify_async.
 *
 * Options: `scoring`, `max_labels`, `aggregation`, `parse_special`, `truncate`, `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread. Calls from several threads are batched
 * together.
 * Errors: IL_ERR_UNSUPPORTED if the model is not a classifier; IL_ERR_CONTEXT_FULL if a text is too long and
 * `truncate` is 0; IL_ERR_BAD_MODEL if the results overflow; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_classify(il_model model,
                      const char *const *texts,
                      const size_t *lengths,
                      size_t count,
                      il_options options,
                      il_label *out,
                      size_t cap,
                      size_t *len,
                      size_t *offsets,
                      int32_t *token_counts,
                      il_error *error);

/**
 * Starts il_classify as a job. Afterwards il_job_labels, il_job_offsets and il_job_token_counts give its results.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: tokenises within the call, on up to the runtime's `threads`, and then returns.
 * Errors: those of il_classify.
 */
il_status il_classify_async(il_model model,
                            const char *const *texts,
                            const size_t *lengths,
                            size_t count,
                            il_options options,
                            il_job *out,
                            il_error *error);

/**
 * Gives the labels of a classification that has ended, as il_classify writes them.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it doesn't
 * classify; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_job_labels(il_job job, il_label *out, size_t cap, size_t *len, il_error *error);

/**
 * Starts a job that speaks a text. il_job_read_floats gives mono samples from -1 to 1 as they are made, at the
 * model's `sample_rate`, and il_job_read_tokens the codes of their frames. The text never becomes a control token.
 * Cancelled, the job ends with IL_OK and IL_FINISH_CANCELLED, and keeps the samples that it has made.
 *
 * Options: `speaker` or `speaker_embedding`, `language`, `instructions`, `whole_text`, `max_frames`, `chunk_frames`,
 * `priority`; those of il_sample but `banned_texts` and the `dry_` keys; `predictor_temperature`,
 * `predictor_top_k` and `predictor_top_p`. docs/speech.md describes them.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: tokenises on this thread, and then returns.
 * Errors: IL_ERR_UNSUPPORTED if the model doesn't speak; IL_ERR_INVALID_ARGUMENT for a blank text, or a speaker or a
 * language that the model lacks; IL_ERR_CONTEXT_FULL if the text doesn't fit.
 */
il_status il_speak(il_model model, const char *text, size_t n, il_options options, il_job *out, il_error *error);

/**
 * Starts a job that transcribes `n` samples from -1 to 1, of which one channel has `sample_rate` in a second.
 * il_job_read_text gives the words of each 30 s once they are known, and il_job_result all of them, with their language
 * and times. Silence and noise give no words. Cancelled, the job ends with IL_OK and IL_FINISH_CANCELLED, and keeps the
 * words that it has given.
 *
 * Options: `language`, `prompt`, `timestamps`, `translate`, `skip_silence`, `padding_ms`, `max_tokens`, `channels`,
 * `priority`. docs/hearing.md describes them.
 *
 * Ownership: release `*out` with il_job_release. The samples are not used after the call.
 * Threading: checks and copies the samples on this thread, and then returns.
 * Errors: IL_ERR_UNSUPPORTED if the model doesn't transcribe; IL_ERR_INVALID_ARGUMENT for no samples, one that is not
 * a number, a rate outside 1000 to 768000, or a language that the model lacks; IL_ERR_CONTEXT_FULL if the prompt doesn't
 * fit; IL_ERR_OUT_OF_MEMORY if the audio doesn't fit `memory_limit`.
 */
il_status il_transcribe(il_model model,
                        const float *samples,
                        size_t n,
                        uint32_t sample_rate,
                        il_options options,
                        il_job *out,
                        il_error *error);

/**
 * Starts a voice detector's job, which hears what il_job_push_audio gives it until that is ended, or the job is cancelled.
 * il_job_read_floats gives times in seconds from the first sample: when speech started, when it stopped, when it started
 * again, and so on. With a `transcriber`, il_job_read_text gives a line for each utterance, which is empty if that had
 * no words.
 *
 * Options: `transcriber`, `speech_threshold`, `pause_ms`, and those of il_transcribe. docs/hearing.md describes them.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: tokenises any prompt on this thread, and then returns.
 * Errors: IL_ERR_UNSUPPORTED if the model doesn't detect speech; those of il_transcribe.
 */
il_status il_listen(il_model model,
                    uint32_t sample_rate,
                    il_options options,
                    il_job *out,
                    il_error *error);

/**
 * Gives a job of il_listen `n` more samples from -1 to 1, or none. Unless `is_last` is 0, no more may follow, and the job
 * ends once it has heard them.
 *
 * Ownership: the samples are not used after the call.
 * Threading: never waits for work. It takes locks, which others hold only briefly.
 * Errors: IL_ERR_BUSY if more than 30 s of audio would wait to be heard; IL_ERR_INVALID_ARGUMENT for a sample that is not a
 * number, or a job that doesn't listen or has had its last audio; the job's own error, if it failed or was cancelled.
 */
il_status il_job_push_audio(il_job job,
                            const float *samples,
                            size_t n,
                            int32_t is_last,
                            il_error *error);

/**
 * Waits until the job has ended, or for `timeout_ms`: 0 only polls, and -1 has no limit. `done`, which may be NULL,
 * gets 1 if the job has ended, also with an error.
 *
 * Threading: unless the timeout is 0, it may do the work of any job on this thread.
 * Errors: the job's own error, if it failed.
 */
il_status il_job_wait(il_job job, int32_t timeout_ms, int32_t *done, il_error *error);

/**
 * Like il_job_wait, but also returns when the job has made output or progress since this function last returned. To
 * stream, call it and then read until nothing is left, and repeat until `done`.
 *
 * Threading: as il_job_wait.
 * Errors: those of il_job_wait.
 */
il_status il_job_wait_output(il_job job, int32_t timeout_ms, int32_t *done, il_error *error);

/**
 * Gives the job's progress, from 0 to 1. It moves with each step. For a generation it follows the
 * prompt, because the reply's length isn't known.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_job_progress(il_job job, float *out, il_error *error);

/**
 * Reads a generation's stream of text. It never holds a control token, or any part of a stop string that ends the
 * job. A model can generate a NUL, so go by `*len`.
 *
 * Ownership: what you have not read stays until the job is released.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_job_read_text(il_job job, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Reads the reasoning that a thinking model does before its answer. It is no part of the stream of text.
 *
 * Ownership: as il_job_read_text.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_job_read_reasoning(il_job job, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Reads a generation's stream of tokens: every one that was sampled, EOS and stop strings included. A job of
 * il_verify_async has one too, and one of il_speak has its frames' codes.
 *
 * Ownership: as il_job_read_text.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_job_read_tokens(il_job job, il_token *out, size_t cap, size_t *len, il_error *error);

/**
 * Reads a job's stream of numbers: an embedding job's vectors, il_speak's samples, il_listen's times, the
 * log-probability of each token under `logprobs`, or that of each of the `choices`.
 *
 * Ownership: as il_job_read_text.
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_job_read_floats(il_job job, float *out, size_t cap, size_t *len, il_error *error);

/**
 * Gives the result of a job that has ended, as a JSON object. A generation's has `text`, `reasoning`, `tool_calls`,
 * `tokens` and `finish_reason` (eos, stop, length, context_full, cancelled or repetition), among the keys that
 * docs/generation.md lists. Under the option `choices` it has the key `choices` in place of those five. Later versions
 * may add keys.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_BUFFER_TOO_SMALL.
 */
il_status il_job_result(il_job job, char *out, size_t cap, size_t *len, il_error *error);

/**
 * Tells how a generation, a speech or a transcription that has ended went: the figures of il_job_result, without JSON.
 *
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it is not a
 * generation.
 */
il_status il_job_summary(il_job job, il_summary *out, il_error *error);

/**
 * Takes the model of a load that has ended. It can be taken once.
 *
 * Ownership: release `*out` with il_model_release. A model that is never taken goes with its job.
 * Threading: never blocks.
 * Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it has no
 * model.
 */
il_status il_job_take_model(il_job job, il_model *out, il_error *error);

/**
 * Holds a job where it is until il_job_resume, while others go on. Once it returns, the job commits no more tokens.
 * The job's session stays busy.
 *
 * Threading: waits for at most one slice of work.
 * Errors: only the common ones.
 */
il_status il_job_pause(il_job job, il_error *error);

/**
 * Undoes any number of calls to il_job_pause.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_job_resume(il_job job, il_error *error);

/**
 * Ends the job, unless it has ended already. Its session is free once this returns.
 *
 * Threading: waits at most for the slice of host work that the job is in, and never for a model's step.
 * Errors: only the common ones.
 */
il_status il_job_cancel(il_job job, il_error *error);

/**
 * Cancels the job, and drops its unread output. A trim goes on, and so does a save, which only il_job_cancel stops.
 * Releasing "none" succeeds.
 *
 * Ownership: the handle is stale afterwards.
 * Threading: as il_job_cancel.
 * Errors: only the common ones.
 */
il_status il_job_release(il_job job, il_error *error);

/**
 * Says what a model would take on one back end, from its config.json and the headers of its weights. The config alone
 * is enough. It needs no runtime.
 *
 * Options: those of il_model_load; `context`, `threads`.
 *
 * Threading: reads those files on this thread.
 * Errors: those of il_model_load.
 */
il_status il_model_plan(const char *path, il_backend backend, il_options options, il_plan *out, il_error *error);

/**
 * Pays a model's costs of first use now, so that later steps take steady times. No session is changed.
 *
 * Options: `priority`.
 *
 * Threading: blocks until it is done, and may do the work on this thread.
 * Errors: IL_ERR_OUT_OF_MEMORY.
 */
il_status il_model_warm_up(il_model model, il_options options, il_error *error);

/**
 * Starts il_model_warm_up as a job.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: never blocks.
 * Errors: those of il_model_warm_up, as the job's error.
 */
il_status il_model_warm_up_async(il_model model, il_options options, il_job *out, il_error *error);

/**
 * Checks the canaries between the activation slots of a model that was loaded with `guards` = 1.
 *
 * Threading: waits for at most one slice of work.
 * Errors: IL_ERR_INTERNAL, naming the slot, if one was overwritten; IL_ERR_INVALID_ARGUMENT if the model has none.
 */
il_status il_model_check_guards(il_model model, il_error *error);

/**
 * Gives the memory that a model's sessions and snapshots hold in pages. Shared pages count once.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_model_cache_bytes(il_model model, uint64_t *out, il_error *error);

/**
 * Gives the memory that counts towards `memory_limit`: weights, activations, and the room that is set aside for pages.
 *
 * Threading: never blocks.
 * Errors: only the common ones.
 */
il_status il_runtime_memory_bytes(il_runtime runtime, uint64_t *out, il_error *error);

/**
 * Starts giving memory back to the system, for a low-memory warning or the end of a level. What nothing uses goes
 * first. Then kept system prompts and idle sessions give up their caches, the longest idle first, until the models
 * and their caches take at most `target_bytes`: 0 frees all that can be, and UINT64_MAX evicts nothing. No session
 * loses anything. It works its cache out again when it is next used.
 *
 * Trimming needs no steps, and goes on while the runtime is paused and if the job is released.
 *
 * Ownership: release `*out` with il_job_release.
 * Threading: the work is done on another thread: with `workers` = host, one that calls il_runtime_work or il_job_wait.
 * With `drive` = manual and `threads` = 1 it is done in this call.
 * Errors: only the common ones.
 */
il_status il_runtime_trim(il_runtime runtime, uint64_t target_bytes, il_job *out, il_error *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* INLAY_H */
