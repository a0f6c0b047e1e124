// A value or an error, with or without exceptions.

#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <type_traits>
#include <utility>

#include "error.hpp"

namespace inlay {
namespace detail {

// A function whose code depends on exceptions is a template with ThisUnit as a default argument. So each variant has a
// symbol of its own, while every type keeps one name and layout: translation units of both sorts can share objects.
struct WithExceptions {};
struct WithoutExceptions {};

[[noreturn]] inline void give_up(WithoutExceptions, const Error &error) noexcept {
    std::fprintf(stderr, "inlay: the value of a failed Result was used. %s: %s\n", error.name(),
                 error.message().c_str());
    std::abort();
}

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
using ThisUnit = WithExceptions;

[[noreturn]] inline void give_up(WithExceptions, const Error &error) { throw Exception(error); }
#else
using ThisUnit = WithoutExceptions;
#endif

}  // namespace detail

/// A T, or the Error that kept a call from giving one.
template <class T>
class [[nodiscard]] Result {
public:
    Result(T value) : value_(std::move(value)) {}
    Result(Error error) : error_(std::move(error)) {}

    /// Whether the call succeeded.
    bool has_value() const noexcept { return value_.has_value(); }
    /// The same. A Result<bool> refuses it, because `if (job.poll())` would not mean what it seems to.
    explicit operator bool() const noexcept {
        static_assert(!std::is_same_v<T, bool>, "use has_value() or value() on a Result<bool>");
        return has_value();
    }
    /// Why it failed. After a success the code is ErrorCode::ok.
    const Error &error() const noexcept { return error_; }

    /// The value. After a failure it throws an Exception, or, if the caller was compiled without exceptions, prints
    /// the error and aborts.
    template <class Unit = detail::ThisUnit>
    T &value() & {
        insist(Unit());
        return *value_;
    }
    template <class Unit = detail::ThisUnit>
    const T &value() const & {
        insist(Unit());
        return *value_;
    }
    template <class Unit = detail::ThisUnit>
    T value() && {
        insist(Unit());
        return std::move(*value_);
    }

    /// The value, or `other` after a failure.
    T value_or(T other) const & { return has_value() ? *value_ : std::move(other); }
    T value_or(T other) && { return std::move(has_value() ? *value_ : other); }

    /// The value of a Result that you have tested. After a failure these print the error and abort, and never throw.
    T &operator*() & { return value<detail::WithoutExceptions>(); }
    const T &operator*() const & { return value<detail::WithoutExceptions>(); }
    T operator*() && { return std::move(**this); }
    T *operator->() { return &**this; }
    const T *operator->() const { return &**this; }

private:
    template <class Unit>
    void insist(Unit unit) const {
        if (!has_value()) detail::give_up(unit, error_);
    }

    std::optional<T> value_;
    Error error_;
};

/// The Result of a call that gives nothing. Its members are as above.
template <>
class [[nodiscard]] Result<void> {
public:
    Result() = default;
    Result(Error error) : error_(std::move(error)) {}

    bool has_value() const noexcept { return error_.code() == ErrorCode::ok; }
    explicit operator bool() const noexcept { return has_value(); }
    const Error &error() const noexcept { return error_; }

    template <class Unit = detail::ThisUnit>
    void value() const {
        if (!has_value()) detail::give_up(Unit(), error_);
    }

private:
    Error error_;
};

}  // namespace inlay
