/* The arguments of the trials. A function that gives a handle gives the same one until reset(). */

#ifndef VALID_H
#define VALID_H

#include "inlay.h"

/* VOCAB and HIDDEN are tiny-llama's. */
enum { VOCAB = 401, HIDDEN = 96, CAPACITY = 1 << 16, TEXT_LIMIT = 16 << 20 };

#define MESSAGES "[{\"role\": \"user\", \"content\": \"Hi\"}]"
#define SAVE "snapshots/v1-attention-compact.bin"

extern const char *const TEXTS[2];
extern const size_t LENGTHS[2];
extern const il_token TOKENS[2];
extern const int32_t PARENTS[2];
extern const float ROWS[2 * HIDDEN];
extern const uint8_t BYTES[8];

typedef struct {
    il_options options;
    il_runtime runtime;
    il_model model;
    il_source source;
    il_lora lora;
    il_session session;
    il_snapshot snapshot;
    il_job job;
} Handles;

/* The runtime of `orphaned` was released, and its other handles were not. */
extern Handles live, released, orphaned;

void set_up(const char *data_folder);
/* Releases what a trial has used. Models are kept if they are still valid, to save time. */
void reset(void);
/* Fails if a trial has released one of `live`. */
void tear_down(void);
int is_the_session_unchanged(void);

il_options valid_options(void);
il_options cpu_options(void);
/* Options with this key set to 1. */
il_options brief(const char *key);
il_runtime valid_runtime(void);
/* Its workers are the host's. */
il_runtime hosted_runtime(void);
il_model valid_model(void);
il_model encoder(void);
il_model reranker(void);
il_model speaker(void);
il_model transcriber(void);
il_model detector(void);
il_source valid_source(void);
il_lora valid_lora(void);
il_session valid_session(void);
il_session empty_session(void);
/* It has a question and a reply. */
il_session chat_session(void);
il_snapshot valid_snapshot(void);
il_snapshot blank_snapshot(void);
/* These have all ended. The first is a generation. */
il_job valid_job(void);
il_job model_job(void);
il_job lora_job(void);
il_job snapshot_job(void);
il_job tool_job(void);
il_job verify_job(void);
il_job embed_job(void);
il_job listen_job(void);
il_job classify_job(void);

const char *in_data(const char *name);
const char *not_utf8(void);
const float *rows_ending_with(float last);
int64_t read_zeros(void *user, uint64_t offset, void *buffer, size_t size);
/* Room for CAPACITY elements, for the argument at this index. It starts with bytes that aren't 0. */
void *output(int index);
/* The same room, as the call has left it. */
void *output_of_call(int index);
/* Room for a struct, with this `struct_size`. */
void *sized(uint32_t size);

/* These release a handle that a call has made. A job must succeed first. */
void drop_options(il_options options);
void drop_runtime(il_runtime runtime);
void drop_model(il_model model);
void drop_source(il_source source);
void drop_lora(il_lora lora);
void drop_session(il_session session);
void drop_snapshot(il_snapshot snapshot);
void drop_job(il_job job);

#endif
