/* A runtime that is released in mid-load leaves no thread, descriptor or mapped file. Usage: PROGRAM MODEL */

#define _XOPEN_SOURCE 700

#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#include "inlay.h"
#include "require.h"

enum { ROUNDS = 200 };

static il_error error;

static int entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    REQUIRE(folder != NULL);
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

static int maps_weights(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[8192];
    int is_found = 0;
    REQUIRE(maps != NULL);
    while (fgets(line, sizeof line, maps) != NULL) {
        is_found |= strstr(line, ".safetensors") != NULL;
    }
    fclose(maps);
    return is_found;
}

static void sleep_us(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

static void *count_threads(void *count) {
    *(int *)count = entries("/proc/self/task");
    return NULL;
}

/* Counts from a thread of its own, since ThreadSanitizer starts a lasting one along with the program's first. */
static int threads_at_rest(void) {
    pthread_t counter;
    int count;
    REQUIRE(pthread_create(&counter, NULL, count_threads, &count) == 0 && pthread_join(counter, NULL) == 0);
    return count - 1;
}

/* The kernel lists a thread for a moment after it has been joined. */
static int threads_come_down_to(int baseline) {
    for (int tries = 0; tries < 10000 && entries("/proc/self/task") > baseline; tries++) {
        sleep_us(1000);
    }
    return entries("/proc/self/task") == baseline;
}

/* Up to 16 ms, and evenly over the powers of two, so that each stage of a load is hit on any machine. */
static long random_us(void) {
    long limit = 2L << lrand48() % 14;
    return lrand48() % limit;
}

/* Returns whether the load was still going on. */
static int release_while_loading(const char *path, int is_manual, int threads) {
    il_options options;
    il_runtime runtime;
    il_job job;
    int32_t done;
    OK(il_options_create(&options, &error));
    OK(il_options_set_text(options, "backend", "cpu", IL_NUL_TERMINATED, &error));
    OK(il_options_set_text(options, "drive", is_manual ? "manual" : "background", IL_NUL_TERMINATED, &error));
    OK(il_options_set_int(options, "threads", threads, &error));
    OK(il_runtime_create(options, &runtime, &error));
    OK(il_options_release(options, &error));

    OK(il_model_load_async(runtime, path, IL_DEFAULTS, &job, &error));
    sleep_us(random_us());
    if (is_manual) {
        OK(il_runtime_step(runtime, (uint32_t)random_us(), NULL, &error));
    }
    OK(il_job_wait(job, 0, &done, &error));
    OK(il_runtime_release(runtime, &error));
    REQUIRE(il_job_release(job, NULL) == IL_ERR_INVALID_HANDLE);
    return !done;
}

int main(int argc, char **argv) {
    int threads = threads_at_rest(), descriptors = entries("/proc/self/fd"), interrupted = 0;
    REQUIRE(argc == 2);
    srand48(1);
    for (int round = 0; round < ROUNDS; round++) {
        interrupted += release_while_loading(argv[1], round % 2, 1 + round % 3);
        REQUIRE(entries("/proc/self/fd") == descriptors);
        REQUIRE(!maps_weights());
        REQUIRE(threads_come_down_to(threads));
    }
    printf("%d interrupted\n", interrupted);
    return EXIT_SUCCESS;
}
