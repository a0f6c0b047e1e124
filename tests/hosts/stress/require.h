/* Ends the program unless a condition holds. It may be used on any thread. */

#ifndef REQUIRE_H
#define REQUIRE_H

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require((condition) != 0, #condition, __LINE__, "")
/* This takes a call whose last argument is `&error`. */
#define OK(call) require((call) == IL_OK, #call, __LINE__, error.message)

static inline void require(int holds, const char *what, int line, const char *message) {
    if (!holds) {
        fprintf(stderr, "line %d: %s %s\n", line, what, message);
        _Exit(EXIT_FAILURE);
    }
}

#endif
