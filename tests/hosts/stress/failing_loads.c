/* Threads fail to load at the same time, and each error names its own path. Usage: PROGRAM MODEL */

#define _XOPEN_SOURCE 700

#include <pthread.h>
#include <string.h>

#include "inlay.h"
#include "require.h"

enum { THREADS = 16, LOADS = 1000 };

typedef struct {
    pthread_t thread;
    int number, refusals;
} Loader;

static il_runtime runtime;
static pthread_barrier_t start;

/* A job keeps its error for whoever waits for it, which is another way to get the wrong one. */
static il_status load_as_a_job(const char *path, il_error *error) {
    il_job job;
    il_status status = il_model_load_async(runtime, path, IL_DEFAULTS, &job, error);
    if (status == IL_OK) {
        status = il_job_wait(job, -1, NULL, error);
    }
    REQUIRE(il_job_release(job, NULL) == IL_OK);
    return status;
}

static void *fail_to_load(void *argument) {
    Loader *loader = argument;
    pthread_barrier_wait(&start);
    for (int load = 0; load < LOADS; load++) {
        char path[64];
        il_error error;
        il_model model;
        il_status status;
        snprintf(path, sizeof path, "missing-%02d-%04d", loader->number, load);
        status = load % 2 ? load_as_a_job(path, &error) : il_model_load(runtime, path, IL_DEFAULTS, &model, &error);
        require(status == IL_ERR_IO && error.status == status && strstr(error.message, path), path, __LINE__,
                error.message);
        loader->refusals++;
    }
    return NULL;
}

int main(int argc, char **argv) {
    Loader loaders[THREADS];
    il_error error;
    il_options options;
    il_model model;
    int refusals = 0;
    REQUIRE(argc == 2);
    OK(il_options_create(&options, &error));
    OK(il_options_set_text(options, "backend", "cpu", IL_NUL_TERMINATED, &error));
    OK(il_runtime_create(options, &runtime, &error));

    REQUIRE(pthread_barrier_init(&start, NULL, THREADS) == 0);
    for (int i = 0; i < THREADS; i++) {
        loaders[i] = (Loader){.number = i};
        REQUIRE(pthread_create(&loaders[i].thread, NULL, fail_to_load, &loaders[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        REQUIRE(pthread_join(loaders[i].thread, NULL) == 0);
        refusals += loaders[i].refusals;
    }

    OK(il_model_load(runtime, argv[1], IL_DEFAULTS, &model, &error));
    OK(il_runtime_release(runtime, &error));
    printf("%d refusals\n", refusals);
    return EXIT_SUCCESS;
}
