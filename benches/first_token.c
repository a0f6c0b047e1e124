/* The least that a program must do with llama.cpp to continue a text.
 * Usage: first_token GGUF THREADS TOKENS TEXT repacked|mapped|read */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <llama.h>

static void stay_silent(enum ggml_log_level level, const char *text, void *user) {
    (void)level, (void)text, (void)user;
}

static void run(struct llama_context *context, const llama_token *tokens, int count, int position) {
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    for (; batch.n_tokens < count; batch.n_tokens++) {
        int row = batch.n_tokens;
        batch.token[row] = tokens[row];
        batch.pos[row] = position + row;
        batch.n_seq_id[row] = 1;
        batch.seq_id[row][0] = 0;
        batch.logits[row] = row + 1 == count;
    }
    if (llama_decode(context, batch) != 0) {
        exit(EXIT_FAILURE);
    }
    llama_batch_free(batch);
}

int main(int argc, char **argv) {
    static llama_token tokens[2048];
    struct llama_context_params settings = llama_context_default_params();
    struct llama_model_params loading = llama_model_default_params();
    struct llama_model *model;
    if (argc != 6) {
        return EXIT_FAILURE;
    }
    llama_log_set(stay_silent, NULL);
    llama_backend_init();
    loading.use_extra_bufts = strcmp(argv[5], "mapped") != 0;
    loading.load_mode = strcmp(argv[5], "read") == 0 ? LLAMA_LOAD_MODE_NONE : LLAMA_LOAD_MODE_MMAP;
    if ((model = llama_model_load_from_file(argv[1], loading)) == NULL) {
        return EXIT_FAILURE;
    }
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    int length = llama_tokenize(vocab, argv[4], (int32_t)strlen(argv[4]), tokens, 2048, true, false);
    int end = length + atoi(argv[3]);
    /* No more room than this text needs. */
    settings.n_ctx = (uint32_t)end;
    settings.n_threads = settings.n_threads_batch = atoi(argv[2]);
    struct llama_context *context = llama_init_from_model(model, settings);
    struct llama_sampler *greedy = llama_sampler_init_greedy();

    run(context, tokens, length, 0);
    for (; length < end; length++) {
        char piece[256];
        llama_token token = llama_sampler_sample(greedy, context, -1);
        printf("%.*s", llama_token_to_piece(vocab, token, piece, sizeof piece, 0, true), piece);
        fflush(stdout);
        if (length + 1 < end) {
            run(context, &token, 1, length);
        }
    }
    return EXIT_SUCCESS;
}
