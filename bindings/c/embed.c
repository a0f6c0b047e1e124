/* Embeds three sentences, and prints how alike each pair is. Usage: embed EMBEDDING_MODEL */

#include <stdio.h>
#include <stdlib.h>

#include "check.h"

enum { COUNT = 3 };

static const char *const SENTENCES[COUNT] = {
    "The blacksmith sells swords.",
    "You can buy a blade at the forge.",
    "It will rain tomorrow.",
};

static float dot(const float *a, const float *b, size_t dimensions) {
    float sum = 0;
    for (size_t i = 0; i < dimensions; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

int main(int argc, char **argv) {
    il_runtime runtime;
    il_model model;
    il_options options;
    float *vectors;
    size_t floats, dimensions;

    if (argc != 2) {
        fprintf(stderr, "usage: %s EMBEDDING_MODEL\n", argv[0]);
        return EXIT_FAILURE;
    }
    check(il_runtime_create(IL_DEFAULTS, &runtime, &error));
    check(il_model_load(runtime, argv[1], IL_DEFAULTS, &model, &error));

    /* The dot product of vectors of length 1 is their cosine similarity. */
    check(il_options_create(&options, &error));
    check(il_options_set_int(options, "normalize", 1, &error));

    /* With no buffer, the call only gives the size. It doesn't run the model. */
    check(il_embed(model, SENTENCES, NULL, COUNT, options, NULL, 0, &floats, NULL, &error));
    vectors = malloc(floats * sizeof *vectors);
    if (vectors == NULL) {
        perror("malloc");
        return EXIT_FAILURE;
    }
    check(il_embed(model, SENTENCES, NULL, COUNT, options, vectors, floats, &floats, NULL, &error));

    dimensions = floats / COUNT;
    for (size_t a = 0; a < COUNT; a++) {
        for (size_t b = a + 1; b < COUNT; b++) {
            float similarity = dot(vectors + a * dimensions, vectors + b * dimensions, dimensions);
            printf("%6.3f  %s | %s\n", similarity, SENTENCES[a], SENTENCES[b]);
        }
    }

    free(vectors);
    /* The runtime takes its model with it. Options belong to no runtime. */
    check(il_runtime_release(runtime, &error));
    check(il_options_release(options, &error));
    return EXIT_SUCCESS;
}
