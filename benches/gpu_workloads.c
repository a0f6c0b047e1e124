/* The same work on a GPU for inlay and, with -DPEER, for llama.cpp.
 * Usage: gpu_workloads GGUF DEVICE TEST...
 *
 * DEVICE is inlay's `gpu_kernels`, or the name of one of llama.cpp's devices. A TEST is DEPTH,PREFILL,STEPS,SEQUENCES as in
 * workloads.py, and prints tokens a second. The TEST `first` prints the milliseconds from the program's start to the logits
 * of a prompt. After each step inlay draws a token from the best 40, and llama.cpp only brings the logits to the host. */

#define _POSIX_C_SOURCE 200809L
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { THREADS = 8, MOST_SEQUENCES = 64, CHUNK = 2048, LEAST_RUNS = 4, MOST_RUNS = 1024, DEEP = 1024, FIRST_PROMPT = 32 };

/* An idle GPU takes a fifth of a second to speed up, so only the later half of the runs count. */
static const double SECONDS = 0.4;

struct test {
    int depth, prefill, steps, sequences;
};

static int32_t tokens[CHUNK];

#ifdef PEER
#include <llama.h>

static struct llama_model *model;
static struct llama_context *context;
static struct llama_batch batch;
static int lengths[MOST_SEQUENCES];

static void check(bool is_well) {
    if (!is_well) {
        exit(EXIT_FAILURE);
    }
}

static void log_errors(enum ggml_log_level level, const char *text, void *user) {
    (void)user;
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

static void load(const char *path, const char *device) {
    static ggml_backend_dev_t devices[2];
    struct llama_model_params loading = llama_model_default_params();
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    check((devices[0] = ggml_backend_dev_by_name(device)) != NULL);
    loading.devices = devices;
    loading.n_gpu_layers = 999;
    check((model = llama_model_load_from_file(path, loading)) != NULL);
    batch = llama_batch_init(CHUNK, 0, 1);
}

static void make_room(int length, int sequences) {
    struct llama_context_params settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = THREADS;
    settings.n_batch = settings.n_ubatch = CHUNK;
    settings.swa_full = false;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    settings.n_ctx = (uint32_t)(length * sequences);
    settings.n_seq_max = (uint32_t)sequences;
    llama_free(context);
    check((context = llama_init_from_model(model, settings)) != NULL);
}

static void start_anew(int sequences) {
    llama_memory_clear(llama_get_memory(context), false);
    for (int i = 0; i < sequences; i++) {
        lengths[i] = 0;
    }
}

static void add_row(int sequence, bool has_logits) {
    int row = batch.n_tokens++;
    batch.token[row] = tokens[row];
    batch.pos[row] = lengths[sequence]++;
    batch.n_seq_id[row] = 1;
    batch.seq_id[row][0] = sequence;
    batch.logits[row] = has_logits;
}

static void run_rows(void) {
    check(llama_decode(context, batch) == 0 && llama_get_logits_ith(context, -1) != NULL);
    batch.n_tokens = 0;
}

static void append(int count, int sequence) {
    for (int i = 0; i < count; i++) {
        add_row(sequence, i + 1 == count);
    }
    run_rows();
}

static void step(int sequences) {
    for (int i = 0; i < sequences; i++) {
        add_row(i, true);
    }
    run_rows();
}
#else
#include <inlay.h>

static il_error error;
static il_model model;
static il_options sampling;
static il_session sessions[MOST_SEQUENCES];

static void check(il_status status) {
    if (status != IL_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static void load(const char *path, const char *kernels) {
    il_options options;
    il_runtime runtime;
    check(il_options_create(&options, &error));
    check(il_options_set_text(options, "backend", "gpu", IL_NUL_TERMINATED, &error));
    check(il_options_set_text(options, "gpu_kernels", kernels, IL_NUL_TERMINATED, &error));
    /* Jobs that are started one after another then share their step. */
    check(il_options_set_text(options, "drive", "manual", IL_NUL_TERMINATED, &error));
    check(il_options_set_int(options, "threads", THREADS, &error));
    check(il_runtime_create(options, &runtime, &error));
    check(il_model_load(runtime, path, IL_DEFAULTS, &model, &error));
    check(il_options_create(&sampling, &error));
    check(il_options_set_int(sampling, "top_k", 40, &error));
}

/* inlay's caches grow by themselves. */
static void make_room(int length, int sequences) {
    (void)length, (void)sequences;
}

static void start_anew(int sequences) {
    for (int i = 0; i < MOST_SEQUENCES; i++) {
        check(il_session_release(sessions[i], &error));
        sessions[i].id = 0;
        if (i < sequences) {
            check(il_session_create(model, IL_DEFAULTS, &sessions[i], &error));
        }
    }
}

static void append(int count, int sequence) {
    check(il_decode(sessions[sequence], tokens, (size_t)count, IL_DEFAULTS, &error));
}

static void step(int sequences) {
    il_job jobs[MOST_SEQUENCES];
    for (int i = 0; i < sequences; i++) {
        check(il_decode_async(sessions[i], &tokens[i], 1, IL_DEFAULTS, &jobs[i], &error));
    }
    for (int i = 0; i < sequences; i++) {
        il_token drawn;
        check(il_job_wait(jobs[i], -1, NULL, &error));
        check(il_job_release(jobs[i], &error));
        check(il_sample(sessions[i], sampling, &drawn, &error));
    }
}
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void draw_tokens(int count) {
    for (int i = 0; i < count; i++) {
        tokens[i] = 300 + rand() % 40000;
    }
}

static void prefill(int count, int sequences) {
    for (int sequence = 0; sequence < sequences; sequence++) {
        for (int left = count; left > 0; left -= CHUNK) {
            int part = left < CHUNK ? left : CHUNK;
            draw_tokens(part);
            append(part, sequence);
        }
    }
}

static int ascending(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* A deep context is filled once, and grows a little with each run. */
static double median_rate(struct test test) {
    static double rates[MOST_RUNS];
    bool is_deep = test.depth >= DEEP;
    int most_runs = is_deep ? LEAST_RUNS : MOST_RUNS;
    int timed_tokens = test.prefill + test.steps;
    int runs = 0;
    make_room(test.depth + (is_deep ? most_runs : 1) * timed_tokens, test.sequences);
    for (double spent = 0; runs < most_runs && (runs < LEAST_RUNS || spent < SECONDS); runs++) {
        if (!is_deep || runs == 0) {
            start_anew(test.sequences);
            prefill(test.depth, test.sequences);
        }
        double start = now();
        prefill(test.prefill, test.sequences);
        for (int i = 0; i < test.steps; i++) {
            draw_tokens(test.sequences);
            step(test.sequences);
        }
        double seconds = now() - start;
        rates[runs] = timed_tokens * test.sequences / seconds;
        /* The first run may compile kernels. */
        spent += runs > 0 ? seconds : 0;
    }
    double *later = rates + runs / 2;
    int count = runs - runs / 2;
    qsort(later, (size_t)count, sizeof *later, ascending);
    return (later[(count - 1) / 2] + later[count / 2]) / 2;
}

int main(int argc, char **argv) {
    double start = now();
    if (argc < 4) {
        return EXIT_FAILURE;
    }
    load(argv[1], argv[2]);
    for (int i = 3; i < argc; i++) {
        struct test test;
        if (sscanf(argv[i], "%d,%d,%d,%d", &test.depth, &test.prefill, &test.steps, &test.sequences) == 4) {
            printf("%.0f ", median_rate(test));
        } else {
            make_room(FIRST_PROMPT, 1);
            start_anew(1);
            prefill(FIRST_PROMPT, 1);
            printf("%.0f ", 1e3 * (now() - start));
        }
        fflush(stdout);
    }
    puts("");
    fflush(stdout);
    /* With llama.cpp's Vulkan back end, a usual exit crashes here. */
    _Exit(EXIT_SUCCESS);
}
