/* Runs the tests and counts their checks. Start it in an empty folder. Usage: harness DATA_FOLDER [--adapters] */

#include <stdlib.h>

#include "harness.h"

il_error error;
char llama_folder[4096], bert_folder[4096], reranker_folder[4096], tagger_folder[4096], speech_folder[4096];
char whisper_folder[4096], silero_folder[4096];
Fixture background, manual;

static int passed, failed;

void record(int has_passed, const char *what, const char *file, int line) {
    if (has_passed) {
        passed++;
    } else {
        failed++;
        printf("%s:%d: %s\n", file, line, what);
        fflush(stdout);
    }
}

void record_status(il_status actual, il_status expected, const char *words, const char *file, int line) {
    char what[2048];
    int has_message = error.message[0] != '\0';
    int is_consistent = error.status == actual && has_message == (actual != IL_OK);
    snprintf(what, sizeof what, "expected %s \"%s\", got %s \"%s\"", il_status_name(expected), words,
             il_status_name(actual), error.message);
    record(actual == expected && is_consistent && strstr(error.message, words), what, file, line);
}

static Fixture new_fixture(const char *drive, int64_t threads) {
    Fixture fixture;
    fixture.runtime = new_runtime(drive, threads);
    fixture.llama = load(fixture.runtime, llama_folder);
    fixture.bert = load(fixture.runtime, bert_folder);
    return fixture;
}

int main(int argc, char **argv) {
    int has_adapters = argc == 3 && strcmp(argv[2], "--adapters") == 0;
    if (argc != 2 && !has_adapters) {
        fprintf(stderr, "usage: %s DATA_FOLDER [--adapters]\n", argv[0]);
        return EXIT_FAILURE;
    }
    snprintf(llama_folder, sizeof llama_folder, "%s/tiny-llama", argv[1]);
    snprintf(bert_folder, sizeof bert_folder, "%s/tiny-bert", argv[1]);
    snprintf(reranker_folder, sizeof reranker_folder, "%s/rerankers/xlm-roberta", argv[1]);
    snprintf(tagger_folder, sizeof tagger_folder, "%s/classifiers/bert-tokens", argv[1]);
    snprintf(speech_folder, sizeof speech_folder, "%s/speech", argv[1]);
    snprintf(whisper_folder, sizeof whisper_folder, "%s/whisper", argv[1]);
    snprintf(silero_folder, sizeof silero_folder, "%s/silero", argv[1]);
    background = new_fixture("background", 2);
    manual = new_fixture("manual", 1);

    test_library();
    test_options();
    test_buffers();
    test_arguments();
    test_handles();
    test_load();
    test_session();
    test_generate();
    test_chat();
    test_speculation();
    test_jobs();
    test_embed();
    test_classify();
    test_speech();
    test_hearing();
    test_saves();
    test_sources();
    test_memory();
    test_threads();
    test_floats();
    test_quitting();
    test_lending();
    test_trimming();
    /* Apart, because these load the graphics drivers, whose leaks and warnings are not ours. */
    if (has_adapters) {
        test_adapters();
    }

    OK(il_runtime_release(background.runtime, &error));
    OK(il_runtime_release(manual.runtime, &error));
    release_scratch_options();
    printf("%d passed, %d failed\n", passed, failed);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
