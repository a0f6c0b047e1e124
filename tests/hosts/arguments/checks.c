/* Judges each trial, and prints those that go wrong. Start it in an empty folder. Usage: PROGRAM DATA_FOLDER */

#include "checks.h"

#include <stdio.h>
#include <stdlib.h>

static il_error place;
il_error *error;

static const char *current;
static int ways_tried, trials, faults;

static void expect(int holds, const char *what, il_status actual) {
    if (!holds) {
        faults++;
        printf("%s\n    %s; it gave %s \"%.1019s\"\n", current, what, il_status_name(actual), place.message);
        fflush(stdout);
    }
}

void begin(const char *call) {
    current = call;
    ways_tried = 0;
    error = memset(&place, '?', sizeof place);
}

int next_way_to_fail(void) {
    error = ways_tried == 0 ? &place : NULL;
    return ways_tried++ < 2;
}

void check_success(il_status actual, int has_error) {
    trials++;
    expect(actual == IL_OK, "it must succeed", actual);
    expect(!has_error || (place.status == actual && place.message[0] == '\0'), "it must clear the error", actual);
}

void check_result(int is_something) {
    trials++;
    expect(is_something, "it must not give 0", IL_OK);
}

void check_failure(il_status actual, il_status expected, const char *words, const void *made) {
    expect(actual == expected, il_status_name(expected), actual);
    if (error != NULL) {
        int is_filled = place.status == actual && place.message[0] && memchr(place.message, 0, sizeof place.message);
        expect(is_filled && strstr(place.message, words), "its message must give the cause", actual);
    }
    expect(made == NULL || *(const uint64_t *)made == 0, "it must make the handle \"none\"", actual);
    expect(is_the_session_unchanged(), "it must leave the session as it was", actual);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s DATA_FOLDER\n", argv[0]);
        return EXIT_FAILURE;
    }
    set_up(argv[1]);
    try_exports();
    tear_down();
    printf("%d trials\n", trials);
    return faults == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
