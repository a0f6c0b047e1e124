/*
 * Usage, in a folder that it may write to: soak DATA_FOLDER LENGTH [SEED]
 *
 * LENGTH is a number of operations, such as 24000, or of seconds, such as 1200s. Threads do random operations on the
 * sessions of one runtime. The seed fixes what each thread draws, but not how they interleave. After each round the
 * sessions are released and the memory is measured. It fails if all of the last rounds hold more than any early one.
 */

#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "operations.h"
#include "system.h"

enum { THREADS = 8, ROUNDS = 12, EARLY_ROUNDS = 4, LAST_ROUNDS = 3 };

enum { HEAP, MAPPED, RESIDENT, GAUGES };
static const char *const GAUGE_NAMES[GAUGES] = {"heap", "mapped", "resident"};
/* Tables and the room for pages grow to fit the busiest moment so far, and glibc keeps some freed memory. */
static const int64_t ALLOWED_GROWTH[GAUGES] = {128 << 10, 2 << 20, 8 << 20};

static long operations_a_round;
static double round_ends;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *work(void *random) {
    for (long done = 0; done < operations_a_round / THREADS || now() < round_ends; done++) operate(random);
    return NULL;
}

static int64_t resident_bytes(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    int64_t pages;
    REQUIRE(file && fscanf(file, "%*s %" SCNd64, &pages) == 1 && fclose(file) == 0);
    return pages * sysconf(_SC_PAGESIZE);
}

static void measure(il_runtime runtime, int round, int64_t *held) {
    uint64_t counted;
    OK(il_runtime_memory_bytes(runtime, &counted, &error));
    held[HEAP] = heap_bytes();
    held[MAPPED] = mapped_bytes();
    held[RESIDENT] = resident_bytes();
    printf("round %2d", round + 1);
    for (int gauge = 0; gauge < GAUGES; gauge++) printf(", %s %" PRId64 " KiB", GAUGE_NAMES[gauge], held[gauge] / 1024);
    printf(", counted by the runtime %" PRIu64 " KiB\n", counted / 1024);
}

static void require_no_growth(int64_t held[ROUNDS][GAUGES], int gauge) {
    int64_t early = INT64_MIN, late = INT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        if (round < EARLY_ROUNDS && held[round][gauge] > early) early = held[round][gauge];
        if (round >= ROUNDS - LAST_ROUNDS && held[round][gauge] < late) late = held[round][gauge];
    }
    snprintf(doing, sizeof doing, "%s memory grew by %" PRId64 " bytes", GAUGE_NAMES[gauge], late - early);
    REQUIRE(late - early <= ALLOWED_GROWTH[gauge]);
}

int main(int argc, char **argv) {
    int64_t held[ROUNDS][GAUGES];
    uint64_t randoms[THREADS];
    il_options options = cpu_options("background", 2);
    il_runtime runtime;
    char *unit;
    long length;
    REQUIRE(argc == 3 || argc == 4);
    data_folder = argv[1];
    length = strtol(argv[2], &unit, 10);
    REQUIRE(strcmp(unit, "s") == 0 ? length > 0 : *unit == '\0' && length >= ROUNDS * THREADS);
    operations_a_round = *unit ? 0 : length / ROUNDS;
    for (uint64_t i = 0; i < THREADS; i++) randoms[i] = (argc == 4 ? strtoull(argv[3], NULL, 10) : 0) * THREADS + i;
    setvbuf(stdout, NULL, _IOLBF, 0);

    OK(il_runtime_create(options, &runtime, &error));
    prepare(runtime);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t threads[THREADS];
        round_ends = *unit ? now() + (double)length / ROUNDS : 0;
        for (int i = 0; i < THREADS; i++) REQUIRE(pthread_create(&threads[i], NULL, work, &randoms[i]) == 0);
        for (int i = 0; i < THREADS; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
        clear_sessions();
        measure(runtime, round, held[round]);
    }
    print_counts();
    for (int gauge = 0; gauge < GAUGES; gauge++) require_no_growth(held, gauge);
    OK(il_runtime_release(runtime, &error));
    snprintf(doing, sizeof doing, "after the runtime's release");
    REQUIRE(mapped_bytes() == 0);
    return 0;
}
