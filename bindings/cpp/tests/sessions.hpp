// Decoding, forking and saving.

#pragma once

#include "harness.hpp"

TEST(a_decode_gives_the_gold_outputs) {
    Fixture fixture;
    Session session = fixture.llama.session().value();
    OK(session.decode_async(prompt(), DecodeOptions().trace(true))->wait());
    CHECK(has_gold_logits(session) && session.tokens().value() == prompt());
    CHECK(matches(session.hidden().value(), gold<float>("tiny-llama/gold.json", "last_hidden"), hidden_size));
    CHECK(session.trace()->size() == 2 * hidden_size);
    CHECK(session.sample(SampleOptions().temperature(0)).value() == continuation()[0]);

    float floats[vocab_size + 1];
    Token tokens[100];
    CHECK(copy_of(session.logits_into(floats).value()) == session.logits().value());
    CHECK(copy_of(session.hidden_into(floats).value()) == session.hidden().value());
    CHECK(copy_of(session.tokens_into(tokens).value()) == prompt());
    FAILS(session.logits_into({floats, 3}), buffer_too_small, "401");

    OK(session.decode({0, 5}, DecodeOptions().outputs(Outputs::all)));
    CHECK(session.logits()->size() == 2 * vocab_size);
}

TEST(embeddings_stand_in_for_tokens) {
    Fixture fixture;
    Floats rows = fixture.llama.token_embeddings(prompt()).value();
    Session blocking = fixture.llama.session().value(), forked = blocking.fork().value();
    OK(blocking.decode_embeds(rows));
    OK(forked.decode_embeds_async(rows)->wait());
    CHECK(has_gold_logits(blocking) && has_gold_logits(forked));

    FAILS(blocking.decode_embeds({rows.data(), hidden_size + 1}), invalid_argument, "97");
    FAILS(Session(blocking.detach()).decode_embeds(rows), invalid_argument, "hidden_size");
    FAILS(blocking.decode_embeds_async(rows), invalid_handle, "none");
    OK(Session(forked.detach(), hidden_size).decode_embeds(rows));
}

TEST(a_fork_and_a_rewind_go_back) {
    Fixture fixture;
    Session origin = prompted(fixture.llama), forked = origin.fork().value();
    OK(origin.decode({1, 2, 3}));
    CHECK(has_gold_logits(forked) && !has_gold_logits(origin));
    OK(origin.rewind_async(prompt().size(), JobOptions().priority(1))->wait());
    CHECK(has_gold_logits(origin));
    FAILS(origin.fork(SessionOptions().context(8)), context_full, "8");
}

TEST(a_cancelled_decode_changes_nothing) {
    Fixture fixture;
    Session session = prompted(fixture.llama);
    Job job = session.decode_async({1, 2, 3}).value();
    FAILS(session.decode({1}), busy, "job");
    OK(job.cancel());
    FAILS(job.wait(), cancelled, "cancel");
    FAILS(job.poll(), cancelled, "cancel");
    CHECK(has_gold_logits(session));
}

TEST(a_snapshot_goes_through_files) {
    Fixture fixture;
    std::string path = std::getenv("INLAY_BUILD") + "/snapshot"s;
    Snapshot snapshot = prompted(fixture.llama).snapshot().value();
    Session first = fixture.llama.session().value(), second = fixture.llama.session().value();

    OK(snapshot.save(path));
    OK(first.restore(fixture.runtime.load_snapshot(path).value()));
    CHECK(std::remove(path.c_str()) == 0);
    OK(snapshot.save_async(path)->wait());
    OK(second.restore_async(fixture.runtime.load_snapshot_async(path)->finish().value())->wait());
    CHECK(has_gold_logits(first) && has_gold_logits(second) && std::remove(path.c_str()) == 0);
    FAILS(fixture.runtime.load_snapshot(path), io, "snapshot");
}

TEST(a_snapshot_goes_through_bytes) {
    Fixture fixture;
    Session origin = prompted(fixture.llama), session = fixture.llama.session().value();
    Snapshot snapshot = origin.snapshot().value();
    OK(snapshot.export_async()->wait());
    Snapshot copy = fixture.runtime.create_snapshot(snapshot.size().value()).value();
    std::uint8_t buffer[4001];
    for (std::uint64_t offset = 0; offset < snapshot.size().value(); offset += sizeof buffer) {
        OK(copy.write(offset, snapshot.read_into(offset, buffer).value()));
    }
    OK(session.restore(copy));
    CHECK(has_gold_logits(session));

    auto bytes = origin.snapshot(SnapshotOptions().kind(SnapshotKind::compact))->bytes().value();
    CHECK(bytes.size() < snapshot.size().value());
    OK(session.rewind(0));
    OK(session.restore(fixture.runtime.snapshot_from(bytes).value(), RestoreOptions().replay(true)));
    CHECK(has_gold_logits(session));
    bytes.pop_back();
    FAILS(session.restore(fixture.runtime.snapshot_from(bytes).value()), bad_snapshot, "");
}
