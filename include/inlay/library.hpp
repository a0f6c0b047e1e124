// What needs no runtime: versions, adapters and plans.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "call.hpp"
#include "options.hpp"

namespace inlay {

/// The library's version, such as "0.1.0".
inline const char *version() noexcept { return il_version(); }

/// The library's ABI version. If it is below the header's, every call fails with ErrorCode::unsupported.
inline std::uint32_t abi_version() noexcept { return il_abi_version(); }

/// What sort of device an adapter is. inlay.h explains each.
enum class AdapterKind : il_adapter_kind {
    discrete = IL_ADAPTER_DISCRETE,
    integrated = IL_ADAPTER_INTEGRATED,
    other = IL_ADAPTER_OTHER,
    software = IL_ADAPTER_SOFTWARE,
};

/// Facts about a GPU adapter.
struct AdapterInfo {
    AdapterKind kind{};
    /// Its name and graphics API.
    std::string name;
};

/// This machine's GPU adapters, best first. It blocks while the graphics drivers load.
inline Result<std::vector<AdapterInfo>> adapters() {
    detail::Call call;
    auto count = call.get<std::size_t>(il_adapter_count);
    if (!count) return count.error();
    std::vector<AdapterInfo> out;
    for (std::size_t index = 0; index < *count; index++) {
        auto facts = call.get<il_adapter_info>(il_adapter_describe, index);
        if (!facts) return facts.error();
        out.push_back({static_cast<AdapterKind>(facts->kind), facts->name});
    }
    return out;
}

/// What a model would take on one back end.
using Plan = il_plan;

/// Plans for Backend::cpu or Backend::gpu, from a model's config and the headers of its weights.
inline Result<Plan> plan(std::string_view path, Backend backend, const PlanOptions &options = {}) {
    detail::Call call;
    return call.get<Plan>(il_model_plan, call.c_text(path, "path"), static_cast<il_backend>(backend),
                          call.options(options));
}

}  // namespace inlay
