// Files that are in an archive, in memory or behind a reader.

#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "call.hpp"

namespace inlay {
namespace detail {

template <class Reader>
std::int64_t call_reader(WithoutExceptions, Reader &reader, std::uint64_t offset, Span<std::uint8_t> buffer) noexcept {
    return static_cast<std::int64_t>(reader(offset, buffer));
}

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
template <class Reader>
std::int64_t call_reader(WithExceptions, Reader &reader, std::uint64_t offset, Span<std::uint8_t> buffer) noexcept {
    try {
        return static_cast<std::int64_t>(reader(offset, buffer));
    } catch (...) {
        return -1;
    }
}
#endif

}  // namespace detail

/// Named files that stand in for the file system, as the option `source`. It belongs to no runtime.
///
/// The memory and readers that it is given are freed when the last of these is destroyed: this object, the options that
/// name it, and the jobs that were started with those.
class Source : public Handle<il_source> {
public:
    Source() = default;
    /// Takes over a handle that a C function gave you.
    explicit Source(il_source raw) : Handle(raw) { detail::Lender::lend(*this, std::make_shared<detail::Loans>()); }

    /// Makes an empty source.
    static Result<Source> create() { return detail::Call().make<Source>(il_source_create); }

    /// Adds a file that is `size` bytes of the file at `path`, from `offset` on.
    Result<void> add_range(std::string_view name, std::string_view path, std::uint64_t offset, std::uint64_t size) {
        detail::Call call;
        return call.run(il_source_add_range, raw(), call.c_text(name, "name"), call.c_text(path, "path"), offset, size);
    }

    /// Adds a file that is in memory, which `owner` keeps alive. With a null `owner`, that is up to you.
    Result<void> add_memory(std::string_view name, const void *bytes, std::size_t size,
                            std::shared_ptr<const void> owner) {
        detail::Call call;
        keep(std::move(owner));
        return settle(call.run(il_source_add_memory, raw(), call.c_text(name, "name"), bytes, size));
    }

    /// Adds a file, and takes over its bytes.
    Result<void> add_memory(std::string_view name, std::vector<std::uint8_t> bytes) {
        auto owner = std::make_shared<std::vector<std::uint8_t>>(std::move(bytes));
        return add_memory(name, owner->data(), owner->size(), owner);
    }

    /// Adds a file of `size` bytes. `reader(std::uint64_t offset, Span<std::uint8_t> buffer)` copies some into the
    /// buffer, and returns how many. If it returns 0 or less, or throws, the load fails with ErrorCode::io. It is
    /// called on any thread, one call at a time, and must not call this library.
    template <class Reader, class Unit = detail::ThisUnit>
    Result<void> add_reader(std::string_view name, std::uint64_t size, Reader reader) {
        il_reader adapter = [](void *user, std::uint64_t offset, void *buffer, std::size_t capacity) {
            Span<std::uint8_t> bytes(static_cast<std::uint8_t *>(buffer), capacity);
            return detail::call_reader(Unit(), *static_cast<Reader *>(user), offset, bytes);
        };
        detail::Call call;
        auto owner = std::make_shared<Reader>(std::move(reader));
        keep(owner);
        return settle(call.run(il_source_add_reader, raw(), call.c_text(name, "name"), size, adapter, owner.get()));
    }

private:
    // Before the library borrows it, because this can throw.
    void keep(std::shared_ptr<const void> owner) {
        if (const auto &loans = detail::Lender::loans(*this)) loans->push_back(std::move(owner));
    }

    Result<void> settle(Result<void> added) {
        if (const auto &loans = detail::Lender::loans(*this); loans && !added) loans->pop_back();
        return added;
    }
};

}  // namespace inlay
