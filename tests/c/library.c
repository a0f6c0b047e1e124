/* What the library says about itself, its models and the machine. */

#include "harness.h"

#define HAS_ITS_NAME(status) CHECK(strcmp(il_status_name(status), #status) == 0)

static void versions(void) {
    unsigned major, minor, patch;
    CHECK(sscanf(il_version(), "%u.%u.%u", &major, &minor, &patch) == 3);
    CHECK(il_abi_version() == IL_ABI_VERSION);
}

static void status_names(void) {
    HAS_ITS_NAME(IL_OK);
    HAS_ITS_NAME(IL_ERR_INVALID_ARGUMENT);
    HAS_ITS_NAME(IL_ERR_INVALID_HANDLE);
    HAS_ITS_NAME(IL_ERR_BUFFER_TOO_SMALL);
    HAS_ITS_NAME(IL_ERR_IO);
    HAS_ITS_NAME(IL_ERR_BAD_MODEL);
    HAS_ITS_NAME(IL_ERR_UNSUPPORTED);
    HAS_ITS_NAME(IL_ERR_OUT_OF_MEMORY);
    HAS_ITS_NAME(IL_ERR_CONTEXT_FULL);
    HAS_ITS_NAME(IL_ERR_BUSY);
    HAS_ITS_NAME(IL_ERR_CANCELLED);
    HAS_ITS_NAME(IL_ERR_NO_DEVICE);
    HAS_ITS_NAME(IL_ERR_DEVICE_LOST);
    HAS_ITS_NAME(IL_ERR_BAD_SNAPSHOT);
    HAS_ITS_NAME(IL_ERR_WRONG_MODEL);
    HAS_ITS_NAME(IL_ERR_INTERNAL);
    CHECK(strcmp(il_status_name(-1), "IL_ERR_UNKNOWN") == 0);
    CHECK(strcmp(il_status_name(INT32_MAX), "IL_ERR_UNKNOWN") == 0);
}

static void model_facts(void) {
    il_model_info info = {.struct_size = sizeof info};
    OK(il_model_describe(background.llama, &info, &error));
    CHECK(info.is_decoder == 1 && info.vocab_size == VOCAB && info.hidden_size == HIDDEN);
    CHECK(info.layers == 2 && info.context == CONTEXT && info.weight_bytes > 0);
    CHECK(info.backend == IL_BACKEND_CPU && info.device[0] != '\0');
    CHECK(strcmp(info.architecture, "llama") == 0);

    OK(il_model_describe(background.bert, &info, &error));
    CHECK(info.is_decoder == 0 && info.hidden_size == DIMENSIONS && info.context == ENCODER_LIMIT);
    CHECK(strcmp(info.architecture, "bert") == 0);
}

static void struct_size_limits_what_is_written(void) {
    il_model_info unset = {0};
    il_model_info short_one = {.struct_size = sizeof short_one - 1};
    struct {
        il_model_info info;
        int32_t later_field;
    } newer = {.info.struct_size = sizeof newer, .later_field = -7};

    FAILS(il_model_describe(background.llama, &unset, &error), IL_ERR_INVALID_ARGUMENT, "struct_size");
    FAILS(il_model_describe(background.llama, &short_one, &error), IL_ERR_INVALID_ARGUMENT, "struct_size");
    CHECK(short_one.vocab_size == 0);
    OK(il_model_describe(background.llama, &newer.info, &error));
    CHECK(newer.info.vocab_size == VOCAB && newer.later_field == -7);
}

static void the_log_names_the_device_once(void) {
    il_model_info info = {.struct_size = sizeof info};
    char log[4096] = "";
    size_t length;
    OK(il_model_describe(background.llama, &info, &error));
    OK(il_runtime_read_log(background.runtime, log, sizeof log - 1, &length, &error));
    CHECK(length > 0 && log[length - 1] == '\n' && strstr(log, info.device));
    OK(il_runtime_read_log(background.runtime, log, sizeof log, &length, &error));
    CHECK(length == 0);
}

void test_library(void) {
    versions();
    status_names();
    model_facts();
    struct_size_limits_what_is_written();
    the_log_names_the_device_once();
}

void test_adapters(void) {
    il_adapter_info info = {.struct_size = sizeof info};
    il_runtime runtime;
    size_t count = 0;
    OK(il_adapter_count(&count, &error));
    for (size_t index = 0; index < count; index++) {
        OK(il_adapter_describe(index, &info, &error));
        CHECK(info.kind >= IL_ADAPTER_DISCRETE && info.kind <= IL_ADAPTER_SOFTWARE && info.name[0] != '\0');
    }
    FAILS(il_adapter_describe(count, &info, &error), IL_ERR_NO_DEVICE, "adapter");
    FAILS(il_adapter_count(NULL, &error), IL_ERR_INVALID_ARGUMENT, "NULL");
    FAILS(il_runtime_create(with_text("adapter", "no such card"), &runtime, &error), IL_ERR_NO_DEVICE, "no such card");
}
