/* What the tests of the C interface share. Checks are for the main thread only. */

#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>
#include <string.h>

#include "inlay.h"

#define CHECK(condition) record((condition) != 0, #condition, __FILE__, __LINE__)
/* These two take a call whose last argument is `&error`. */
#define OK(call) record_status((call), IL_OK, "", __FILE__, __LINE__)
#define FAILS(call, status, words) record_status((call), (status), (words), __FILE__, __LINE__)

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The sizes of tiny-llama and tiny-bert. */
enum { VOCAB = 401, HIDDEN = 96, CONTEXT = 1024, DIMENSIONS = 40, ENCODER_LIMIT = 48 };
/* The prompt is long enough to fill more than one page of the KV cache. */
enum { PROMPT_LENGTH = 77, MAX_HELD = 256 };

/* What can be seen of a session. */
typedef struct {
    il_token tokens[MAX_HELD];
    size_t count;
    float logits[VOCAB];
    char messages[1024];
} State;

/* A runtime with tiny-llama and tiny-bert loaded. */
typedef struct {
    il_runtime runtime;
    il_model llama;
    il_model bert;
} Fixture;

extern il_error error;
/* `prompt_ids` of tiny-llama/gold.json. */
extern const il_token PROMPT[PROMPT_LENGTH];
extern char llama_folder[], bert_folder[], reranker_folder[], tagger_folder[], speech_folder[];
extern char whisper_folder[], silero_folder[];
/* One is driven in the background. The other is manual, so its jobs stay where a test leaves them. */
extern Fixture background, manual;

void record(int has_passed, const char *what, const char *file, int line);
void record_status(il_status actual, il_status expected, const char *words, const char *file, int line);

/* Each of these replaces one scratch set of options, which spares the tests its release. */
il_options with_int(const char *key, int64_t value);
il_options with_float(const char *key, double value);
il_options with_text(const char *key, const char *text);
il_options greedy(int64_t max_tokens);
void release_scratch_options(void);

il_runtime new_runtime(const char *drive, int64_t threads);
il_model load(il_runtime runtime, const char *folder);
/* A session that has run the first `length` tokens of PROMPT. */
il_session prompted(il_model model, size_t length);
/* Waits for the job to succeed, and releases it. */
void finish(il_job job);
State state_of(il_session session);
/* These three compare logits bit for bit. */
int are_equal(const State *actual, const State *expected);
int has_state(il_session session, const State *expected);
/* For the file of a snapshot of tiny-llama. */
int is_saved_in(const char *path, const State *expected);
int result_has(il_job job, const char *words);
/* Compares with the start of a file of floats. */
int matches_reference(const float *actual, size_t count, const char *folder, const char *file);

void test_adapters(void);
void test_arguments(void);
void test_buffers(void);
void test_chat(void);
void test_classify(void);
void test_embed(void);
void test_floats(void);
void test_generate(void);
void test_handles(void);
void test_hearing(void);
void test_jobs(void);
void test_lending(void);
void test_library(void);
void test_load(void);
void test_memory(void);
void test_options(void);
void test_quitting(void);
void test_saves(void);
void test_session(void);
void test_sources(void);
void test_speculation(void);
void test_speech(void);
void test_threads(void);
void test_trimming(void);

#endif
