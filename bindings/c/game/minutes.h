/* The demo's own record of a chat, to compare a session's transcript with. */

#ifndef MINUTES_H
#define MINUTES_H

#include <stdbool.h>
#include <stddef.h>

enum { MINUTES_BYTES = 1 << 16 };

typedef struct {
    size_t count;
    /* A line for each message, with its role and content as the library's JSON has them. */
    char lines[MINUTES_BYTES];
} Minutes;

void minutes_add(Minutes *minutes, const char *role, const char *text, size_t bytes);
/* Whether a transcript's JSON starts with these messages. */
bool minutes_are_in(const Minutes *minutes, const char *json);

#endif
