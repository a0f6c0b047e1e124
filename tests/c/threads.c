/* Several threads share a model and a runtime. */

#define _XOPEN_SOURCE 700

#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "harness.h"

enum { THREADS = 4, STEPS = 8 };

/* A thread only fills this in. The main thread checks it. */
typedef struct {
    pthread_t thread;
    il_runtime runtime;
    il_model model;
    const il_token *tokens;
    il_session session;
    il_job job;
    il_status status;
    il_error error;
} Worker;

static void *decode_one_by_one(void *argument) {
    Worker *worker = argument;
    worker->status = il_session_create(worker->model, IL_DEFAULTS, &worker->session, &worker->error);
    for (size_t i = 0; i < STEPS && worker->status == IL_OK; i++) {
        worker->status = il_decode(worker->session, worker->tokens + i, 1, IL_DEFAULTS, &worker->error);
    }
    return NULL;
}

static void sharing_a_model_changes_no_bit(il_model model) {
    Worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (Worker){.model = model, .tokens = PROMPT + i * STEPS};
        CHECK(pthread_create(&workers[i].thread, NULL, decode_one_by_one, &workers[i]) == 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(pthread_join(workers[i].thread, NULL) == 0 && workers[i].status == IL_OK);
    }
    for (size_t i = 0; i < THREADS; i++) {
        il_session alone = prompted(model, 0);
        State expected;
        OK(il_decode(alone, workers[i].tokens, STEPS, IL_DEFAULTS, &error));
        expected = state_of(alone);
        CHECK(has_state(workers[i].session, &expected));
    }
}

static void *wait_for_job(void *argument) {
    Worker *worker = argument;
    worker->status = il_job_wait(worker->job, -1, NULL, &worker->error);
    return NULL;
}

static void releasing_the_runtime_frees_a_waiting_thread(void) {
    il_runtime runtime = new_runtime("manual", 2);
    il_session session = prompted(load(runtime, llama_folder), 4);
    Worker worker = {0};
    size_t held = 0;
    int32_t has_ended = 0;
    OK(il_generate(session, greedy(CONTEXT), &worker.job, &error));
    CHECK(pthread_create(&worker.thread, NULL, wait_for_job, &worker) == 0);
    /* Only the waiting thread can do the work, so a new token shows that it is inside the call. */
    while (il_session_tokens(session, NULL, 0, &held, NULL) == IL_OK && held == 4) {
        sched_yield();
    }
    /* Or it could end by itself first. */
    OK(il_job_pause(worker.job, &error));
    OK(il_job_wait(worker.job, 0, &has_ended, &error));
    OK(il_runtime_release(runtime, &error));
    CHECK(pthread_join(worker.thread, NULL) == 0 && (has_ended || worker.status == IL_ERR_INVALID_HANDLE));
}

static void *watch_until_it_fails(void *argument) {
    Worker *worker = argument;
    uint64_t seen = 0;
    do {
        worker->status = il_runtime_watch(worker->runtime, -1, &seen, &worker->error);
    } while (worker->status == IL_OK);
    return NULL;
}

static void releasing_the_runtime_frees_a_watching_thread(void) {
    Worker worker = {.runtime = new_runtime("manual", 1)};
    CHECK(pthread_create(&worker.thread, NULL, watch_until_it_fails, &worker) == 0);
    prompted(load(worker.runtime, llama_folder), 4);
    OK(il_runtime_release(worker.runtime, &error));
    CHECK(pthread_join(worker.thread, NULL) == 0 && worker.status == IL_ERR_INVALID_HANDLE);
}

/* The reader holds this while it runs. */
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;

static int is_reading(void) {
    return pthread_mutex_trylock(&reading) != 0 || pthread_mutex_unlock(&reading) != 0;
}

static int64_t fail_slowly(void *user, uint64_t offset, void *buffer, size_t size) {
    const struct timespec pause = {.tv_nsec = 200 * 1000 * 1000};
    (void)user, (void)offset, (void)buffer, (void)size;
    pthread_mutex_lock(&reading);
    nanosleep(&pause, NULL);
    pthread_mutex_unlock(&reading);
    return -1;
}

static void *release_runtime(void *argument) {
    Worker *worker = argument;
    worker->status = il_runtime_release(worker->runtime, &worker->error);
    return NULL;
}

static void a_job_whose_handle_is_stale_has_let_go_of_its_reader(void) {
    Worker worker = {.runtime = new_runtime("manual", 2)};
    il_options options = with_int("priority", 0);
    il_source source;
    float progress;
    OK(il_source_create(&source, &error));
    OK(il_source_add_reader(source, "config.json", 10, fail_slowly, NULL, &error));
    OK(il_options_set_handle(options, "source", source.id, &error));
    OK(il_model_load_async(worker.runtime, "", options, &worker.job, &error));
    for (int tries = 0; tries < 1000 * 1000 && !is_reading(); tries++) {
        sched_yield();
    }
    CHECK(pthread_create(&worker.thread, NULL, release_runtime, &worker) == 0);
    while (il_job_progress(worker.job, &progress, NULL) == IL_OK) {
        sched_yield();
    }
    CHECK(!is_reading());
    CHECK(pthread_join(worker.thread, NULL) == 0 && worker.status == IL_OK);
    OK(il_source_release(source, &error));
}

void test_threads(void) {
    a_job_whose_handle_is_stale_has_let_go_of_its_reader();
    releasing_the_runtime_frees_a_watching_thread();
    sharing_a_model_changes_no_bit(background.llama);
    sharing_a_model_changes_no_bit(manual.llama);
    releasing_the_runtime_frees_a_waiting_thread();
}
