/* A thread opens the library, uses it, closes it and exits, as a plugin's does. Usage: PROGRAM MODEL LIBRARY */

#define _GNU_SOURCE

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "inlay.h"
#include "require.h"

enum { ROUNDS = 1000 };

/* The export of that name, with the type that the header gives it. C has no cast from dlsym's pointer. */
#define EXPORT(name) ((union { void *found; __typeof__(name) *function; }){find(library, #name)}.function)

static const char *model_path, *library_path;

static void *find(void *library, const char *name) {
    void *found = dlsym(library, name);
    REQUIRE(found != NULL);
    return found;
}

static void *open_use_and_close(void *picked) {
    void *library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL);
    const il_token prompt[] = {1, 2, 3};
    il_error error;
    il_options options, sampling;
    il_runtime runtime;
    il_model model;
    il_session session;
    REQUIRE(library != NULL);
    OK(EXPORT(il_options_create)(&options, &error));
    OK(EXPORT(il_options_set_text)(options, "backend", "cpu", IL_NUL_TERMINATED, &error));
    OK(EXPORT(il_options_set_int)(options, "threads", 2, &error));
    OK(EXPORT(il_options_create)(&sampling, &error));
    OK(EXPORT(il_options_set_float)(sampling, "temperature", 0, &error));

    OK(EXPORT(il_runtime_create)(options, &runtime, &error));
    OK(EXPORT(il_model_load)(runtime, model_path, IL_DEFAULTS, &model, &error));
    OK(EXPORT(il_session_create)(model, IL_DEFAULTS, &session, &error));
    OK(EXPORT(il_decode)(session, prompt, 3, IL_DEFAULTS, &error));
    OK(EXPORT(il_sample)(session, sampling, picked, &error));

    OK(EXPORT(il_runtime_release)(runtime, &error));
    OK(EXPORT(il_options_release)(options, &error));
    OK(EXPORT(il_options_release)(sampling, &error));
    REQUIRE(dlclose(library) == 0);
    return NULL;
}

/* Closing it once more also makes the loader unmap it, if only a thread's destructors had kept it. */
static int is_mapped(void) {
    void *library = dlopen(library_path, RTLD_NOW | RTLD_NOLOAD);
    return library != NULL && dlclose(library) == 0;
}

int main(int argc, char **argv) {
    il_token first = -1;
    int round;
    REQUIRE(argc == 3);
    model_path = argv[1], library_path = argv[2];
    /* Linked to this program, it could never be closed. */
    REQUIRE(!is_mapped());
    for (round = 0; round < ROUNDS; round++) {
        pthread_t thread;
        il_token picked = -1;
        REQUIRE(pthread_create(&thread, NULL, open_use_and_close, &picked) == 0 && pthread_join(thread, NULL) == 0);
        first = round == 0 ? picked : first;
        REQUIRE(picked >= 0 && picked == first);
        REQUIRE(is_mapped() && is_mapped());
    }
    printf("%d rounds\n", round);
    return EXIT_SUCCESS;
}
