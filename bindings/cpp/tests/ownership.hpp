// Moving, closing, raw handles and the order of destruction.

#pragma once

#include <thread>

#include "harness.hpp"

template <class... Object>
constexpr bool are_move_only = (... && (std::is_nothrow_move_constructible_v<Object> &&
                                        std::is_nothrow_move_assignable_v<Object> &&
                                        !std::is_copy_constructible_v<Object>));
static_assert(are_move_only<Runtime, Model, Session, Snapshot, Source, Lora, Job, Generation, Pending<Model>>);
static_assert(!std::is_invocable_v<decltype(&Runtime::load), Runtime, const char *, ModelOptions>);
static_assert(!std::is_convertible_v<const Floats &, Span<float>> && !std::is_convertible_v<Floats, Span<const Token>>);

inline bool is_live(il_session raw) {
    std::size_t length;
    return il_session_tokens(raw, nullptr, 0, &length, nullptr) == IL_OK;
}

TEST(a_handle_has_one_owner) {
    Fixture fixture;
    Session first = prompted(fixture.llama), second = fixture.llama.session().value();
    il_session kept = first.raw(), replaced = second.raw();
    second = std::move(first);
    CHECK(!first && second && is_live(kept) && !is_live(replaced));
    FAILS(first.tokens(), invalid_handle, "none");

    Session &same = second;
    second = std::move(same);
    {
        Session adopted(second.detach());
        CHECK(!second && has_gold_logits(adopted));
    }
    CHECK(!is_live(kept));
}

TEST(sessions_outlive_their_model_and_jobs_end_with_their_object) {
    Fixture fixture;
    Session session = fixture.llama.session().value();
    fixture.llama.close();
    fixture.llama.close();
    FAILS(fixture.llama.info(), invalid_handle, "none");
    OK(session.decode_async({1, 2, 3}));
    OK(session.decode(prompt()));
    CHECK(has_gold_logits(session));
}

TEST(what_outlives_its_runtime_fails_cleanly) {
    Session session;
    Generation reply;
    {
        Fixture fixture(Drive::background);
        session = prompted(fixture.llama);
        reply = session.generate(greedy(900)).value();
    }
    FAILS(session.logits(), invalid_handle, "runtime");
    FAILS(reply.finish(), invalid_handle, "runtime");
}

TEST(closing_a_runtime_frees_those_who_wait) {
    Fixture fixture;
    Job job = prompted(fixture.llama).decode_async({1}).value();
    OK(fixture.runtime.pause());
    Result<void> waited;
    Result<bool> watched = true;
    std::thread waiter([&] { waited = job.wait(); });
    std::thread watcher([&] {
        for (std::uint64_t seen = 0; watched.has_value();) watched = fixture.runtime.watch(seen);
    });
    // This makes it likely that both are waiting. The checks hold either way.
    std::this_thread::sleep_for(20ms);
    fixture.runtime.close();
    waiter.join();
    watcher.join();
    CHECK(waited.error().code() == ErrorCode::cancelled || waited.error().code() == ErrorCode::invalid_handle);
    FAILS(watched, invalid_handle, "");
}
