/* A GPU misbehaves in one way, and the host still gets right answers or a refusal.
 * Usage: PROGRAM tests/data CASE, in a folder where `large` is a model of 270 MB. */

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common.h"
#include "vulkan.h"

enum { MB = 1 << 20, MOST_LOGITS = 1024, LONG_PROMPT = 300, STEP_ROWS = 512 };

static il_token prompt[2000];

static void set(il_options options, const char *key, const char *text) {
    OK(il_options_set_text(options, key, text, IL_NUL_TERMINATED, &error));
}

/* It releases the options. */
static il_runtime start_with(il_options options) {
    il_runtime runtime;
    OK(il_runtime_create(options, &runtime, &error));
    OK(il_options_release(options, &error));
    return runtime;
}

static il_runtime start(const char *backend) {
    return start_with(options_with_text("backend", backend));
}

static int has_logged(il_runtime runtime, const char *words) {
    static char log[1 << 16];
    size_t len;
    OK(il_runtime_read_log(runtime, log, sizeof log, &len, &error));
    fputs(log, stdout);
    return strstr(log, words) != NULL;
}

static il_model load(il_runtime runtime, const char *fixture, const char *key, const char *value) {
    char path[4096];
    il_model model;
    il_options options = options_with_text(key, value);
    snprintf(path, sizeof path, "%s/%s", data_folder, fixture);
    OK(il_model_load(runtime, path, options, &model, &error));
    OK(il_options_release(options, &error));
    return model;
}

static il_model load_large(il_runtime runtime) {
    il_model model;
    OK(il_model_load(runtime, "large", IL_DEFAULTS, &model, &error));
    return model;
}

static il_backend backend_of(il_model model) {
    il_model_info info = {.struct_size = sizeof info};
    OK(il_model_describe(model, &info, &error));
    return info.backend;
}

static il_session new_session(il_model model) {
    il_session session;
    OK(il_session_create(model, IL_DEFAULTS, &session, &error));
    return session;
}

/* Through the kernels for many rows, for a few, and for one at depth. Returns how many logits there are. */
static size_t talk(il_model model, il_options options, float logits[MOST_LOGITS]) {
    const size_t steps[] = {LONG_PROMPT, 3, 1};
    il_session session;
    size_t count;
    OK(il_session_create(model, options, &session, &error));
    for (size_t step = 0; step < COUNT(steps); step++) {
        OK(il_decode(session, prompt, steps[step], IL_DEFAULTS, &error));
    }
    OK(il_logits(session, logits, MOST_LOGITS, &count, &error));
    OK(il_session_release(session, &error));
    return count;
}

/* `tolerance` is of the length of the expected vector. */
static void require_close(const float *actual, const float *expected, size_t count, float tolerance) {
    float errors = 0, squares = 0;
    for (size_t index = 0; index < count; index++) {
        errors += (actual[index] - expected[index]) * (actual[index] - expected[index]);
        squares += expected[index] * expected[index];
    }
    REQUIRE(errors < tolerance * tolerance * squares);
}

static void require_as_on_cpu(il_model model, const char *fixture, const char *key, const char *value, float tolerance) {
    float actual[MOST_LOGITS], expected[MOST_LOGITS];
    il_runtime cpu = start("cpu");
    size_t count = talk(model, IL_DEFAULTS, actual);
    REQUIRE(talk(load(cpu, fixture, key, value), IL_DEFAULTS, expected) == count);
    require_close(actual, expected, count, tolerance);
    OK(il_runtime_release(cpu, &error));
}

static void require_exact(il_model model, const char *fixture) {
    require_as_on_cpu(model, fixture, "precision", "exact", 1e-4f);
}

static void require_right_on(il_runtime runtime, il_backend backend) {
    il_model model = load(runtime, "tiny-llama", "precision", "exact");
    REQUIRE(backend_of(model) == backend);
    require_exact(model, "tiny-llama");
    OK(il_runtime_release(runtime, &error));
}

/* `auto` takes the CPU, `gpu` fails, and both name the cause. */
static void require_unused(const char *cause) {
    il_runtime runtime = start("auto");
    REQUIRE(has_logged(runtime, cause));
    require_right_on(runtime, IL_BACKEND_CPU);
    il_options options = options_with_text("backend", "gpu");
    REQUIRE(il_runtime_create(options, &runtime, &error) == IL_ERR_NO_DEVICE);
    REQUIRE(strstr(error.message, cause) && strstr(error.message, "update its driver"));
}

static void computes_nonsense(void) {
    faults.computes_nonsense = 1;
    require_unused("gives wrong results");
}

static void computes_nothing(void) {
    faults.drops_dispatches = 1;
    require_unused("stopped working");
}

static void never_opens(void) {
    faults.refused_openings = INT_MAX;
    require_unused("feature is not available");
}

static void opens_only_with_fewer_features(void) {
    faults.refused_openings = 1;
    il_runtime runtime = start("auto");
    REQUIRE(has_logged(runtime, "`gpu_kernels` = no_matrices"));
    require_right_on(runtime, IL_BACKEND_GPU);
}

static void is_lost_while_it_opens(void) {
    plan_loss(1);
    require_unused("stopped working");
}

static void compiles_nothing(void) {
    faults.refused_pipelines = LONG_MAX;
    require_unused("can't compile the kernel");
}

static void compiles_nothing_of_a_model(void) {
    il_runtime runtime = start("auto");
    il_model earlier = load(runtime, "decoders/qwen2", "precision", "exact");
    faults.refused_pipelines = LONG_MAX;
    REQUIRE(backend_of(load(runtime, "tiny-llama", "precision", "exact")) == IL_BACKEND_CPU);
    REQUIRE(has_logged(runtime, "can't run on the GPU"));
    require_exact(earlier, "decoders/qwen2");
}

static void compiles_nothing_late(void) {
    const char *const fixtures[] = {"tiny-llama", "decoders/gemma3", "decoders/qwen3_5-moe", "decoders/deepseek_v3"};
    for (size_t index = 0; index < COUNT(fixtures); index++) {
        snprintf(doing, sizeof doing, "%s", fixtures[index]);
        faults.refused_pipelines = 0;
        il_runtime runtime = start("gpu");
        il_model model = load(runtime, fixtures[index], "precision", "exact");
        faults.refused_pipelines = LONG_MAX;
        if (index % 2) {
            OK(il_model_warm_up(model, IL_DEFAULTS, &error));
        }
        require_exact(model, fixtures[index]);
        REQUIRE(has_logged(runtime, "can't compile the kernel `matvec`"));
        OK(il_runtime_release(runtime, &error));
    }
}

static void compiles_nothing_late_of_an_adapter(void) {
    const char *const backends[] = {"cpu", "gpu"};
    float logits[2][MOST_LOGITS];
    size_t count = 0;
    char path[4096];
    snprintf(path, sizeof path, "%s/adapters/qwen2-all", data_folder);
    for (size_t index = 0; index < COUNT(backends); index++) {
        il_model model = load(start(backends[index]), "decoders/qwen2", "precision", "exact");
        il_lora lora;
        il_options options;
        faults.refused_pipelines = 0;
        OK(il_lora_load(model, path, IL_DEFAULTS, &lora, &error));
        OK(il_options_create(&options, &error));
        OK(il_options_set_handle(options, "lora", lora.id, &error));
        faults.refused_pipelines = index == 1 ? LONG_MAX : 0;
        count = talk(model, options, logits[index]);
    }
    require_close(logits[1], logits[0], count, 1e-4f);
}

/* Every third in turn, where kernels round. */
static void refuses_one_late_kernel(void) {
    for (long spared = 0, has_refused = 1; has_refused; spared += 3) {
        snprintf(doing, sizeof doing, "after %ld pipelines", spared);
        faults.refused_pipelines = 0;
        il_runtime runtime = start("gpu");
        il_model model = load(runtime, "tiny-llama", "weights", "q8_0");
        faults.spared_pipelines = spared;
        faults.refused_pipelines = 1;
        require_as_on_cpu(model, "tiny-llama", "weights", "q8_0", 0.05f);
        has_refused = has_logged(runtime, "can't compile the kernel");
        REQUIRE(has_refused || spared > 9);
        OK(il_runtime_release(runtime, &error));
    }
}

static void is_at_work_when_paused(void) {
    il_options options = options_with_text("backend", "gpu");
    set(options, "drive", "manual");
    il_runtime runtime = start_with(options);
    il_session session = new_session(load(runtime, "tiny-llama", "precision", "exact"));
    il_job job;
    uint32_t jobs_left;
    int32_t done;
    faults.dispatch_us = 30000;
    OK(il_decode_async(session, prompt, 1, IL_DEFAULTS, &job, &error));
    for (seen.most_dispatches = 0; seen.most_dispatches == 0;) {
        OK(il_runtime_step(runtime, 100, &jobs_left, &error));
    }
    OK(il_runtime_pause(runtime, &error));
    REQUIRE(!is_busy());
    long submissions = seen.submissions;
    OK(il_job_wait(job, 20, &done, &error));
    REQUIRE(seen.submissions == submissions);
    OK(il_runtime_resume(runtime, &error));
    OK(il_job_wait(job, -1, &done, &error));
}

static void has_zero_timestamps(void) {
    il_options options = options_with("gpu_slice_us", 1000);
    set(options, "backend", "gpu");
    il_session session = new_session(load(start_with(options), "tiny-llama", "precision", "exact"));
    faults.has_zero_timestamps = 1;
    faults.dispatch_us = 500;
    for (int step = 0; step < 20; step++) {
        /* The first steps may be too long, until the speed has been learnt. */
        seen.most_dispatches = step == 10 ? 0 : seen.most_dispatches;
        OK(il_decode(session, prompt, 1, IL_DEFAULTS, &error));
    }
    REQUIRE(seen.most_dispatches <= 3);
}

/* A step takes about a second, which is 130 GFLOPS. */
static void has_a_watchdog(void) {
    faults = (struct Faults){.kind = INTEGRATED, .simulates_large_models = 1, .dispatch_us = 20000, .watchdog_us = 500000};
    il_options options = options_with_text("backend", "gpu");
    set(options, "gpu_kernels", "portable");
    OK(il_decode(new_session(load_large(start_with(options))), prompt, 2 * STEP_ROWS, IL_DEFAULTS, &error));
    REQUIRE(seen.most_dispatches > 1);
}

static void has_memory_that_the_host_wants(void) {
    il_runtime runtime = start("gpu");
    require_right_on(runtime, IL_BACKEND_GPU);
    printf("a tiny model took %d MB\n", (int)(seen.most_allocated / MB));
    REQUIRE(seen.most_allocated <= 32 * MB);
}

static void overcommits_for_a_model(void) {
    il_model model;
    faults.budget = 200 * MB;
    il_runtime runtime = start("auto");
    REQUIRE(backend_of(load_large(runtime)) == IL_BACKEND_CPU && has_logged(runtime, "memory budget"));
    require_right_on(runtime, IL_BACKEND_GPU);
    REQUIRE(il_model_load(start("gpu"), "large", IL_DEFAULTS, &model, &error) == IL_ERR_OUT_OF_MEMORY);
    REQUIRE(strstr(error.message, "memory budget") && seen.most_allocated <= faults.budget);
}

static void overcommits_for_caches(void) {
    faults.simulates_large_models = 1;
    faults.budget = 640 * MB;
    il_model model = load_large(start("gpu"));
    /* Each takes 64 MB, so idle ones must make way. */
    il_session session;
    for (il_token first = 0; first < 8; first++) {
        prompt[0] = first;
        session = new_session(model);
        OK(il_decode(session, prompt, COUNT(prompt), IL_DEFAULTS, &error));
    }
    il_status status = IL_OK;
    for (int turn = 0; turn < 8 && status == IL_OK; turn++) {
        status = il_decode(session, prompt, COUNT(prompt), IL_DEFAULTS, &error);
    }
    REQUIRE(status == IL_ERR_OUT_OF_MEMORY && strstr(error.message, "memory budget"));
    REQUIRE(seen.most_allocated <= faults.budget);
    OK(il_decode(new_session(model), prompt, 100, IL_DEFAULTS, &error));
}

static void is_full_of_another_models_cache(void) {
    faults.simulates_large_models = 1;
    il_runtime runtime = start("gpu");
    il_model models[] = {load_large(runtime), load_large(runtime)};
    OK(il_decode(new_session(models[0]), prompt, COUNT(prompt), IL_DEFAULTS, &error));
    /* The host takes all that was left. */
    faults.budget = seen.allocated * 100 / 95;
    OK(il_decode(new_session(models[1]), prompt, 500, IL_DEFAULTS, &error));
}

static il_status save(il_session session, const char *path) {
    il_snapshot snapshot;
    OK(il_kv_snapshot(session, IL_DEFAULTS, &snapshot, &error));
    return il_snapshot_save(snapshot, path, IL_DEFAULTS, &error);
}

static il_status go_on(il_session session, float logits[MOST_LOGITS], size_t *count) {
    il_status status = il_decode(session, prompt, 1, IL_DEFAULTS, &error);
    return status != IL_OK ? status : il_logits(session, logits, MOST_LOGITS, count, &error);
}

/* A restore's pages wait for the next submission, which here is that of another session's save. */
static void drops_uploads_that_go_with_a_save(void) {
    float actual[MOST_LOGITS], expected[MOST_LOGITS];
    size_t count;
    int losses = 0;
    il_session saved = new_session(load(start("cpu"), "tiny-llama", "precision", "exact"));
    OK(il_decode(saved, prompt, 5, IL_DEFAULTS, &error));
    OK(save(saved, "slot"));
    OK(go_on(saved, expected, &count));
    for (long nth = 1; nth <= 3; nth++) {
        il_runtime runtime = start("gpu");
        il_model model = load(runtime, "tiny-llama", "precision", "exact");
        il_session other = new_session(model), restored = new_session(model);
        il_snapshot snapshot;
        OK(il_decode(other, prompt + 1, 1, IL_DEFAULTS, &error));
        OK(il_snapshot_load(runtime, "slot", IL_DEFAULTS, &snapshot, &error));
        OK(il_kv_restore(restored, snapshot, IL_DEFAULTS, &error));
        plan_drop(nth);
        save(other, "other");
        il_status status = go_on(restored, actual, &count);
        if (status == IL_OK) {
            require_close(actual, expected, count, 1e-4f);
        } else {
            REQUIRE(status == IL_ERR_DEVICE_LOST);
            losses++;
        }
    }
    REQUIRE(losses > 0);
}

static il_runtime start_auto_with_cache(void) {
    il_options options = options_with_text("cache_dir", "cache");
    OK(il_options_set_int(options, "threads", 1, &error));
    return start_with(options);
}

static void damage_cache(void) {
    DIR *folder = opendir("cache");
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        char path[512];
        snprintf(path, sizeof path, "cache/%s", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "r+");
        REQUIRE(file == NULL || (fputs("damage", file) >= 0 && fclose(file) == 0));
    }
    closedir(folder);
}

static void is_integrated(void) {
    faults = (struct Faults){.kind = INTEGRATED, .simulates_large_models = 1, .dispatch_us = 10000};
    il_runtime runtime = start_auto_with_cache();
    REQUIRE(has_logged(runtime, "slower than the CPU"));
    require_right_on(runtime, IL_BACKEND_CPU);
    require_right_on(start_with(options_with_text("adapter", "0")), IL_BACKEND_GPU);

    /* The verdict is kept, and spares opening the device. */
    faults.dispatch_us = seen.devices = 0;
    require_right_on(start_auto_with_cache(), IL_BACKEND_CPU);
    REQUIRE(seen.devices == 0);
    damage_cache();
    require_right_on(start_auto_with_cache(), IL_BACKEND_GPU);
    faults.dispatch_us = 10000;
    require_right_on(start_auto_with_cache(), IL_BACKEND_GPU);
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(computes_nonsense),
    CASE(computes_nothing),
    CASE(never_opens),
    CASE(opens_only_with_fewer_features),
    CASE(is_lost_while_it_opens),
    CASE(compiles_nothing),
    CASE(compiles_nothing_of_a_model),
    CASE(compiles_nothing_late),
    CASE(compiles_nothing_late_of_an_adapter),
    CASE(refuses_one_late_kernel),
    CASE(drops_uploads_that_go_with_a_save),
    CASE(is_at_work_when_paused),
    CASE(has_zero_timestamps),
    CASE(has_a_watchdog),
    CASE(has_memory_that_the_host_wants),
    CASE(overcommits_for_a_model),
    CASE(overcommits_for_caches),
    CASE(is_full_of_another_models_cache),
    CASE(is_integrated),
};

int main(int argc, char **argv) {
    size_t index = 0;
    REQUIRE(argc == 3);
    data_folder = argv[1];
    faults.kind = DISCRETE;
    for (size_t place = 0; place < COUNT(prompt); place++) {
        prompt[place] = (il_token)(3 + place * place % 90);
    }
    while (strcmp(CASES[index].name, argv[2]) != 0) {
        REQUIRE(++index < COUNT(CASES));
    }
    CASES[index].run();
    return 0;
}
