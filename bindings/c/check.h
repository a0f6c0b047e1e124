/* The samples stop at the first error. A real program can go on: a failed call changes nothing. */

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>

#include <inlay.h>

/* The library keeps no "last error": each call fills in the one that it is given. Give each thread its own. */
static il_error error;

static void check(il_status status) {
    if (status != IL_OK) {
        fprintf(stderr, "%s: %s\n", il_status_name(status), error.message);
        exit(EXIT_FAILURE);
    }
}

#endif
