/* Stories are what a host does with the library, in steps that can each fail and be tried again. */

#ifndef STORIES_H
#define STORIES_H

#include "common.h"

/* All that a story has made. Releasing the runtime releases the rest. */
typedef struct {
    const char *drive;
    int threads;
    il_runtime runtime;
    il_model model;
    il_session session;
    il_snapshot snapshot;
    /* A hash of the outputs so far. */
    uint64_t digest;
} World;

typedef struct {
    const char *name;
    /* If it fails, it checks what that has left, and leaves the world ready for another try. */
    il_status (*run)(World *world);
} Step;

/* Each ends with a step that has no name. */
extern const Step SESSION_STORY[], EMBEDDING_STORY[], SPEECH_STORY[], READER_STORY[];

/* A hash of the session's tokens, logits and transcript, or 0 if there is no session. */
uint64_t session_digest(il_session session);

#endif
