#include "minutes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_ESCAPE = 6, LONGEST_MARKUP = 64 };

void minutes_add(Minutes *minutes, const char *role, const char *text, size_t bytes) {
    static const char SPECIAL[] = "\"\\\b\f\n\r\t", ESCAPES[] = "\"\\bfnrt";
    char *end = minutes->lines + strlen(minutes->lines);
    if ((size_t)(end - minutes->lines) + LONGEST_ESCAPE * bytes + LONGEST_MARKUP > MINUTES_BYTES) {
        fprintf(stderr, "The chat is too long for the demo: pass a smaller --context.\n");
        exit(EXIT_FAILURE);
    }
    end += sprintf(end, "{\"role\":\"%s\",\"content\":\"", role);
    for (size_t i = 0; i < bytes; i++) {
        const char *special = strchr(SPECIAL, text[i]);
        if (special != NULL) {
            end += sprintf(end, "\\%c", ESCAPES[special - SPECIAL]);
        } else {
            end += sprintf(end, (unsigned char)text[i] < ' ' ? "\\u%04x" : "%c", text[i]);
        }
    }
    strcpy(end, "\"\n");
    minutes->count++;
}

bool minutes_are_in(const Minutes *minutes, const char *json) {
    for (const char *line = minutes->lines; *line != '\0';) {
        size_t length = strcspn(line, "\n");
        /* A reply may have its reasoning after its content. */
        json = strstr(json, "{\"role\":");
        if (json == NULL || strncmp(json, line, length) != 0) {
            return false;
        }
        json += length;
        line += length + 1;
    }
    return true;
}
