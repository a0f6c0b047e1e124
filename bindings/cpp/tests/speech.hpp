// Speaking a text.

#pragma once

#include "harness.hpp"

constexpr std::size_t frame_samples = 1920, frame_codes = 16;

// The case `plain` of speech/gold.json.
inline Speech speak_plain(const Model &model) {
    return model.speak("The ferry that links", SpeakOptions().temperature(0).max_frames(10)).value();
}

TEST(speech_has_the_gold_samples) {
    Fixture fixture;
    Model model = fixture.load("speech");
    CHECK(model.info()->sample_rate == 24000 && fixture.llama.info()->sample_rate == 0);
    Speech speech = speak_plain(model);
    CHECK(matches(speech.finish().value(), read_floats("speech/plain.waveform.bin"), 10 * frame_samples));
    Token first[4];
    CHECK(copy_of(speech.read_codes_into(first).value()) == Tokens{3, 46, 20, 7});
    CHECK(speech.read_codes()->size() == 10 * frame_codes - 4);
    CHECK(speech.summary()->finish_reason == FinishReason::length && speech.summary()->generated_tokens == 10);
    FAILS(fixture.llama.speak("Hi"), unsupported, "doesn't speak");
}

TEST(cancelled_speech_keeps_its_samples) {
    Fixture fixture;
    Speech speech = speak_plain(fixture.load("speech"));
    float start[7];
    while (speech.read_samples_into(start)->empty()) CHECK(fixture.runtime.step(20us).value() == 1);
    OK(speech.cancel());
    Summary summary = speech.summary().value();
    CHECK(summary.finish_reason == FinishReason::cancelled && summary.generated_tokens < 10);
    std::size_t count = static_cast<std::size_t>(summary.generated_tokens) * frame_samples;
    Floats expected = read_floats("speech/plain.waveform.bin");
    CHECK(matches(start, expected, 7) && matches(speech.finish().value(), expected, count - 7, 7));
}
