// Drafting and verifying guesses.

#pragma once

#include "harness.hpp"

TEST(a_draft_model_gives_the_greedy_tokens) {
    Fixture fixture;
    auto options = greedy(24).draft_model(fixture.llama).draft_adaptive(false);
    Generation reply = prompted(fixture.llama).generate(options).value();
    OK(reply.wait());
    CHECK(reply.read_tokens().value() == continuation());
    Summary summary = reply.summary().value();
    CHECK(summary.accepted_tokens > 0 && summary.accepted_tokens < summary.drafted_tokens);
}

TEST(verifying_stops_at_a_wrong_guess) {
    Fixture fixture;
    Session session = prompted(fixture.llama);
    Tokens right = continuation(), expected = prompt();
    auto options = VerifyOptions().temperature(0);
    auto is = [](Verdict got, std::size_t last, Token next) { return got.last == last && got.next == next; };

    CHECK(is(session.verify_guesses({right[0], right[1], right[2] + 1, right[3]}, options).value(), 1, right[2]));
    CHECK(is(session.verify_guesses_async({right[2], right[3]}, options)->finish().value(), 1, right[4]));
    CHECK(is(session.verify_guesses({right[4], right[5] + 1, right[5]}, {-1, 0, 0}, options).value(), 2, right[6]));
    auto job = session.verify_guesses_async({right[6], right[7] + 1, right[7]}, {-1, 0, 0}, options).value();
    FAILS(job.take(), busy, "");
    CHECK(is(job.finish().value(), 2, right[8]));

    FAILS(session.verify_guesses({5, 6}, {-1}), invalid_argument, "1 parents");
    FAILS(session.verify_guesses_async({5, 6}, Tokens()), invalid_argument, "0 parents");
    FAILS(session.verify_guesses(Tokens()), invalid_argument, "at least one");
    expected.insert(expected.end(), right.begin(), right.begin() + 8);
    CHECK(session.tokens().value() == expected);
}
