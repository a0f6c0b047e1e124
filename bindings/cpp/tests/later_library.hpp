// What this build of the library, on this machine, can't be made to do. The linker's --wrap puts these functions
// between the wrapper and the real ones.

#pragma once

#include <functional>

#include "harness.hpp"

inline std::uint32_t abi_offset = 0;
inline il_status later_status = IL_OK;
inline il_finish_reason later_reason = 0;
inline std::function<void()> after_reading_tokens;

extern "C" {
decltype(il_abi_version) __real_il_abi_version;
decltype(il_job_summary) __real_il_job_summary;
decltype(il_session_tokens) __real_il_session_tokens;

std::uint32_t __wrap_il_abi_version() { return __real_il_abi_version() + abi_offset; }

il_status __wrap_il_job_summary(il_job job, il_summary *out, il_error *error) {
    il_status status = __real_il_job_summary(job, out, error);
    if (later_reason != 0) out->finish_reason = later_reason;
    return later_status == IL_OK ? status : later_status;
}

il_status __wrap_il_session_tokens(il_session session, il_token *out, size_t cap, size_t *len, il_error *error) {
    il_status status = __real_il_session_tokens(session, out, cap, len, error);
    if (after_reading_tokens) after_reading_tokens();
    return status;
}

// Two adapters, and no graphics driver to load.
il_status __wrap_il_adapter_count(size_t *out, il_error *) {
    *out = 2;
    return IL_OK;
}

il_status __wrap_il_adapter_describe(size_t index, il_adapter_info *out, il_error *) {
    CHECK(out->struct_size == sizeof *out);
    out->kind = index == 0 ? IL_ADAPTER_DISCRETE : 99;
    std::snprintf(out->name, sizeof out->name, "card %zu", index);
    return IL_OK;
}
}

TEST(an_earlier_library_is_refused_and_a_later_one_is_not) {
    abi_offset = UINT32_MAX;
    FAILS(Runtime::create(on_cpu(Drive::manual)), unsupported, "ABI version");
    FAILS(Source::create(), unsupported, "ABI version");
    abi_offset = 1;
    OK(Runtime::create(on_cpu(Drive::manual)));
    abi_offset = 0;
}

TEST(unknown_values_pass_through) {
    Fixture fixture;
    Generation reply = prompted(fixture.llama).generate(greedy(1)).value();
    OK(reply.wait());
    later_reason = 1000;
    CHECK(static_cast<int>(reply.summary()->finish_reason) == 1000);
    later_status = 2000;
    Error error = reply.summary().error();
    CHECK(static_cast<int>(error.code()) == 2000 && error.name() == "IL_ERR_UNKNOWN"sv);
    later_reason = 0;
    later_status = IL_OK;

    auto found = adapters().value();
    CHECK(found.size() == 2 && found[0].kind == AdapterKind::discrete && found[0].name == "card 0");
    CHECK(static_cast<int>(found[1].kind) == 99 && found[1].name == "card 1");
}

TEST(an_output_that_grows_or_shrinks_is_read_again) {
    Fixture fixture;
    Session session = prompted(fixture.llama);
    int calls = 0;
    after_reading_tokens = [&] {
        if (++calls == 1) OK(session.decode({1, 2}));
        if (calls == 2) OK(session.rewind(prompt().size()));
    };
    CHECK(session.tokens().value() == prompt() && calls == 3);
    after_reading_tokens = nullptr;
}
