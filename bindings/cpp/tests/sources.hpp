// Sources, and the lifetime of what they lend.

#pragma once

#ifdef WITH_SANITIZERS
#include <sanitizer/lsan_interface.h>
#endif

#include "harness.hpp"

// tiny-llama, with a file of each sort. `memory` and `reader` expire when the source's loans are freed.
struct Archive {
    Archive() {
        auto config = "tiny-llama/config.json";
        OK(source.add_range("config.json", data(config), 0, read_file(config).size()));
        std::string index = read_file("tiny-llama/model.safetensors.index.json");
        OK(source.add_memory("model.safetensors.index.json", {index.begin(), index.end()}));

        auto first = std::make_shared<std::string>(read_file("tiny-llama/model-00001-of-00002.safetensors"));
        OK(source.add_memory("model-00001-of-00002.safetensors", first->data(), first->size(), first));
        auto second = std::make_shared<std::string>(read_file("tiny-llama/model-00002-of-00002.safetensors"));
        auto read = [second](std::uint64_t offset, Span<std::uint8_t> buffer) {
            return second->copy(reinterpret_cast<char *>(buffer.data()), buffer.size(), offset);
        };
        OK(source.add_reader("model-00002-of-00002.safetensors", second->size(), read));
        memory = first;
        reader = second;
    }

    Pending<Model> load_and_drop(Runtime &runtime) {
        auto loading = runtime.load_async("", exact().source(source)).value();
        source = Source();
        return loading;
    }

    Source source = Source::create().value();
    std::weak_ptr<std::string> memory, reader;
};

TEST(a_job_keeps_what_its_source_lent) {
    Fixture fixture;
    Archive archive;
    Model model;
    {
        auto loading = archive.load_and_drop(fixture.runtime);
        CHECK(!archive.memory.expired() && !archive.reader.expired());
        model = loading.finish().value();
    }
    CHECK(archive.memory.expired() && archive.reader.expired() && has_gold_logits(prompted(model)));
}

TEST(a_dropped_load_lets_go_of_its_loans) {
    Fixture fixture(Drive::background);
    Archive archive;
    (void)archive.load_and_drop(fixture.runtime);
    CHECK(archive.memory.expired() && archive.reader.expired());
}

TEST(a_detached_job_keeps_its_loans_for_good) {
#ifdef WITH_SANITIZERS
    __lsan::ScopedDisabler the_leak_is_meant;
#endif
    Fixture fixture;
    Archive archive;
    il_job raw = archive.load_and_drop(fixture.runtime).detach();
    CHECK(has_gold_logits(prompted(Pending<Model>(raw).finish().value())) && !archive.memory.expired());
}

TEST(a_refused_file_is_not_kept) {
    Archive archive;
    auto owner = std::make_shared<char>();
    FAILS(archive.source.add_memory("config.json", owner.get(), 1, owner), invalid_argument, "config.json");
    FAILS(Source().add_memory("a", owner.get(), 1, owner), invalid_handle, "none");
    CHECK(owner.use_count() == 1 && !archive.reader.expired());
}

template <class Reader>
void expect_io_error(Reader reader) {
    Fixture fixture;
    Source source = Source::create().value();
    OK(source.add_reader("config.json", 10, std::move(reader)));
    FAILS(fixture.runtime.load("", ModelOptions().source(source)), io, "config.json");
}

TEST(a_failing_reader_fails_the_load) {
    expect_io_error([only_moves = std::make_unique<int>(-7)](auto, auto) { return *only_moves; });
#ifdef __cpp_exceptions
    expect_io_error([](auto, auto) -> int { throw std::runtime_error("no disc"); });
#endif
}
