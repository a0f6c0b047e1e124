// Generating, chatting, and driving jobs.

#pragma once

#include "harness.hpp"

inline thread_local std::size_t allocations = 0;

void *operator new(std::size_t size) {
    allocations++;
    return std::malloc(size);
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, std::size_t) noexcept { std::free(memory); }

TEST(a_range_streams_the_gold_text) {
    for (Drive drive : {Drive::manual, Drive::background}) {
        Fixture fixture(drive);
        std::string text, expected = fixture.llama.detokenize(continuation()).value();
        // The session and the job are temporaries.
        for (const auto &piece : prompted(fixture.llama).generate(greedy(24)).value().text()) text += piece.value();
        CHECK(text == expected);

        Generation reply = prompted(fixture.llama).generate(greedy(24)).value();
        text = reply.text().begin()->value();
        CHECK(text + reply.finish().value() == expected && reply.read_tokens().value() == continuation());
        Summary summary = reply.summary().value();
        CHECK(summary.finish_reason == FinishReason::length && summary.generated_tokens == 24);
        CHECK(summary.prompt_tokens == 77 && summary.reused_tokens == 77 && summary.generation_time.count() > 0);
        CHECK(has(reply.result_json().value(), R"("finish_reason":"length")"));
    }
}

TEST(output_that_outgrows_a_buffer_comes_whole) {
    Fixture fixture;
    std::string expected;
    for (int count = 0; count < 400; count++) expected += " the";
    auto options = GenerateOptions().regex(expected).temperature(0);
    CHECK(prompted(fixture.llama).generate(options)->finish().value() == expected);

    Generation reply = prompted(fixture.llama).generate(options).value();
    OK(reply.wait());
    std::string text;
    for (const auto &piece : reply.text()) text += piece.value();
    CHECK(text == expected);
}

TEST(a_range_ends_with_the_error_or_the_cancel) {
    Fixture fixture;
    Generation reply = prompted(fixture.llama).generate(greedy(900)).value();
    for (const auto &piece : reply.text()) {
        OK(piece);
        OK(reply.cancel());
    }
    CHECK(reply.summary()->finish_reason == FinishReason::cancelled);

    std::vector<ErrorCode> codes;
    for (const auto &piece : prompted(fixture.llama).generate(greedy(900)).value().text()) {
        codes.push_back(piece.error().code());
        fixture.runtime.close();
    }
    CHECK(codes == std::vector{ErrorCode::ok, ErrorCode::invalid_handle});
}

TEST(a_frame_allocates_nothing_in_the_wrapper) {
    Fixture fixture;
    Generation reply = prompted(fixture.llama).generate(greedy(24).logprobs(0)).value();
    std::string text;
    text.reserve(1024);
    std::size_t before = allocations, tokens = 0, logprobs = 0;
    CHECK(before > 0);
    for (bool has_ended = false; !has_ended;) {
        std::uint32_t jobs_left = fixture.runtime.step(500us).value();
        has_ended = reply.poll().value() && jobs_left == 0 && reply.progress().value() == 1;
        char characters[256];
        Token token_buffer[24];
        float logprob_buffer[24];
        text += reply.read_text_into(characters).value();
        text += reply.read_reasoning_into(characters).value();
        tokens += reply.read_tokens_into(token_buffer)->size();
        logprobs += reply.read_logprobs_into(logprob_buffer)->size();
    }
    std::size_t after = allocations;
    CHECK(after == before && tokens == 24 && logprobs == 24);
    CHECK(text == fixture.llama.detokenize(continuation()).value());
}

TEST(nothing_advances_while_it_is_paused) {
    Fixture fixture;
    Generation reply = prompted(fixture.llama).generate(greedy(2)).value();
    OK(fixture.runtime.pause());
    CHECK(!reply.wait_for(5ms).value() && !reply.wait_for(-1ms).value());
    OK(reply.pause());
    OK(fixture.runtime.resume());
    CHECK(!reply.wait_for(5ms).value() && !reply.wait_output(5ms).value() && reply.read_tokens()->empty());
    OK(reply.resume());
    CHECK(reply.wait_for(24h * 365).value());
}

TEST(watching_sees_news_and_does_no_work) {
    Fixture fixture;
    Generation reply = prompted(fixture.llama).generate(greedy(2)).value();
    std::uint64_t seen = 0;
    OK(fixture.runtime.watch(seen, 0ms));
    CHECK(!fixture.runtime.watch(seen, 5ms).value() && !reply.poll().value());
    while (fixture.runtime.step(1h * 1000).value() > 0) {}
    CHECK(fixture.runtime.watch(seen).value() && reply.poll().value());
}

TEST(saying_equals_a_chat) {
    Fixture fixture;
    auto messages = R"([{"role":"user","content":"What is the capital of France?"}])"sv;
    // The file has nine texts before its chats.
    CHECK(fixture.llama.chat_tokenize(messages).value() == gold<Token>("tiny-llama/text.json", "ids", 9));
    CHECK(has(fixture.llama.chat_render(messages).value(), "France?<|im_end|>\n<|im_start|>assistant\n"));

    Session said = fixture.llama.session().value(), chatted = fixture.llama.session().value();
    Generation reply = said.say("user", "What is the capital of France?", greedy(4)).value();
    CHECK(reply.finish().value() == chatted.chat(messages, greedy(4))->finish().value());
    CHECK(reply.read_reasoning()->empty() && said.tokens().value() == chatted.tokens().value());
    CHECK(has(said.messages_json().value(), R"(France?"},{"role":"assistant")"));
}

TEST(json_and_lists_reach_the_library) {
    Fixture fixture;
    Session session = prompted(fixture.llama);
    FAILS(session.generate(GenerateOptions().choices(std::vector<std::string>())), invalid_argument, "0 texts");
    Generation scoring = session.generate(GenerateOptions().choices(std::vector{" the"s, " the ferry"s})).value();
    OK(scoring.wait());
    Floats scores = scoring.read_logprobs().value();
    CHECK(scores.size() == 2 && scores[1] < scores[0] && scores[0] < 0);

    Generation reply = session.generate(GenerateOptions().json_schema(R"({"const": [1, true]})")).value();
    CHECK(reply.finish().value() == "[1, true]" && reply.summary()->finish_reason == FinishReason::eos);
}
