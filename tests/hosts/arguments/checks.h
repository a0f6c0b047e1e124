/* What the trials that arguments.rs writes are made of. Each call's last argument is `error`, or NULL. */

#ifndef CHECKS_H
#define CHECKS_H

#include <math.h>
#include <string.h>

#include "valid.h"

/* Each trial ends with one of these two. */
#define SUCCEEDS(call, has_error) (begin(#call), check_success((call), (has_error)))
#define GIVES_SOMETHING(call) (begin(#call), check_result((call) != 0))

/* It fails alike with and without an il_error. `made` is the handle that it would have made, or NULL. */
#define FAILS(call, status, words, made)                                                                               \
    for (begin(#call); next_way_to_fail();)                                                                            \
    check_failure((call), (status), (words), (made))

extern il_error *error;

void begin(const char *call);
int next_way_to_fail(void);
void check_success(il_status actual, int has_error);
void check_result(int is_something);
void check_failure(il_status actual, il_status expected, const char *words, const void *made);

void try_exports(void);

#endif
