/* The soak's operations. Each picks its own arguments, and checks its own results. */

#ifndef OPERATIONS_H
#define OPERATIONS_H

#include "common.h"

enum { SESSIONS = 64 };

/* Loads the models, and works out what embedding and speaking must give. */
void prepare(il_runtime runtime);
/* Does one operation on a session that no other thread has. */
void operate(uint64_t *random);
/* Releases every session and snapshot, and checks that only system prompts' pages stay. No operation may be running. */
void clear_sessions(void);
/* Prints how often each operation was done. */
void print_counts(void);

#endif
