// Transcribing audio.

#pragma once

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
