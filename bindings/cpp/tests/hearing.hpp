// Transcribing audio, and listening to it.

#pragma once

#include <algorithm>

#include "harness.hpp"

// The case `plain` of whisper/gold.json.
constexpr std::string_view plain_words = "xfff..xppxpppppjjxppyyj";

inline Floats plain_sound() {
    Floats samples;
    for (std::int64_t i = 0; i < 16000; i++) {
        samples.push_back(static_cast<float>((i * i / 997 % 200 - 100) * ((i / 3000 + 1) % 3)) / 256);
    }
    return samples;
}

TEST(a_transcription_has_the_gold_words) {
    Fixture fixture;
    Model model = fixture.load("whisper");
    Transcription job = model.transcribe(plain_sound(), 16000, TranscribeOptions().language("en")).value();
    OK(job.wait());
    char start[4];
    CHECK(job.read_text_into(start).value() == plain_words.substr(0, 4));
    CHECK(job.finish().value() == plain_words.substr(4));
    CHECK(job.summary()->finish_reason == FinishReason::eos);
    FAILS(model.transcribe(Floats(), 16000), invalid_argument, "no samples");
    FAILS(fixture.llama.transcribe(plain_sound(), 16000), unsupported, "doesn't transcribe");
}

TEST(pushed_audio_gives_times_and_lines) {
    Fixture fixture;
    Model transcriber = fixture.load("whisper");
    auto options = ListenOptions().pause_ms(0).transcriber(transcriber).max_tokens(2);
    Listening job = fixture.load("silero").listen(16000, options).value();
    OK(job.push(plain_sound()));
    OK(job.end());
    OK(job.wait());
    // The first of silero/gold.json.
    float first[2];
    CHECK(copy_of(job.read_times_into(first).value()) == Floats{0.0f, 0.384f});
    char letter[4];
    std::string text(job.read_text_into(letter).value());
    text += job.read_text().value();
    CHECK(2 * static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n')) == 2 + job.read_times()->size());
    FAILS(job.push(plain_sound()), invalid_argument, "last audio");
}
