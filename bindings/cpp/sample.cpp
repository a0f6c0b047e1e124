// Streams a chat, takes a turn back with a saved snapshot, and compares sentences.
// Usage: sample CHAT_MODEL EMBEDDING_MODEL

#include <array>
#include <cstdio>
#include <cstdlib>
#include <inlay.hpp>
#include <iostream>
#include <numeric>

namespace {

// Adds a turn to the chat, and prints the answer as it comes.
std::vector<inlay::Token> ask(inlay::Session &session, std::string_view question,
                              const inlay::GenerateOptions &options) {
    std::cout << "> " << question << '\n';
    auto reply = session.say("user", question, options).value();
    for (const auto &piece : reply.text()) std::cout << piece.value() << std::flush;
    std::cout << '\n';
    return reply.read_tokens().value();
}

void chat(inlay::Runtime &runtime, std::string_view path) {
    auto session = runtime.load(path).value().session().value();
    auto options = inlay::GenerateOptions().max_tokens(48).temperature(0);
    ask(session, "What is the capital of France?", options);

    // Cheap enough for every turn: a snapshot shares the session's memory.
    auto snapshot = session.snapshot().value();

    // A draw depends only on the seed and the position, so the same state gives the same answer.
    options.temperature(0.8).seed(7);
    auto first = ask(session, "What should I see there?", options);

    std::vector<std::uint8_t> saved = snapshot.bytes().value();
    session.restore(runtime.snapshot_from(saved).value()).value();
    auto second = ask(session, "What should I see there?", options);

    if (first != second) throw std::runtime_error("The answer changed after the restore.");
    std::cout << "The same answer came again after the restore.\n";
}

void compare(inlay::Runtime &runtime, std::string_view path) {
    const std::array sentences{"The blacksmith sells swords.", "You can buy a blade at the forge.",
                               "It will rain tomorrow."};
    auto model = runtime.load(path).value();
    // The dot product of vectors of length 1 is their cosine similarity.
    auto vectors = model.embed(sentences, inlay::EmbedOptions().normalize(true)).value();
    for (std::size_t a = 0; a < vectors.size(); a++) {
        for (std::size_t b = a + 1; b < vectors.size(); b++) {
            double similarity = std::inner_product(vectors[a].begin(), vectors[a].end(), vectors[b].begin(), 0.0);
            std::printf("%6.3f  %s | %s\n", similarity, sentences[a], sentences[b]);
        }
    }
}

}  // namespace

int main(int argc, char **argv) try {
    if (argc != 3) throw std::runtime_error("usage: sample CHAT_MODEL EMBEDDING_MODEL");
    auto runtime = inlay::Runtime::create().value();
    chat(runtime, argv[1]);
    compare(runtime, argv[2]);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
}
