// Why a call failed.

#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "../inlay.h"

namespace inlay {

/// An il_status. inlay.h explains each.
enum class ErrorCode : il_status {
    ok = IL_OK,
    invalid_argument = IL_ERR_INVALID_ARGUMENT,
    invalid_handle = IL_ERR_INVALID_HANDLE,
    buffer_too_small = IL_ERR_BUFFER_TOO_SMALL,
    io = IL_ERR_IO,
    bad_model = IL_ERR_BAD_MODEL,
    unsupported = IL_ERR_UNSUPPORTED,
    out_of_memory = IL_ERR_OUT_OF_MEMORY,
    context_full = IL_ERR_CONTEXT_FULL,
    busy = IL_ERR_BUSY,
    cancelled = IL_ERR_CANCELLED,
    no_device = IL_ERR_NO_DEVICE,
    device_lost = IL_ERR_DEVICE_LOST,
    bad_snapshot = IL_ERR_BAD_SNAPSHOT,
    wrong_model = IL_ERR_WRONG_MODEL,
    internal = IL_ERR_INTERNAL,
};

/// A status and its message.
class Error {
public:
    /// No error: ErrorCode::ok.
    Error() = default;
    Error(ErrorCode code, std::string message) : code_(code), message_(std::move(message)) {}

    /// What a program should go by.
    ErrorCode code() const noexcept { return code_; }
    /// The cause and the cure, for people.
    const std::string &message() const noexcept { return message_; }
    /// The name of the C constant, such as "IL_ERR_IO".
    const char *name() const noexcept { return il_status_name(static_cast<il_status>(code_)); }
    /// The name, a colon and the message.
    std::string to_string() const { return name() + (": " + message_); }

private:
    ErrorCode code_ = ErrorCode::ok;
    std::string message_;
};

/// What Result::value() throws. Its what() is Error::to_string().
class Exception : public std::runtime_error {
public:
    explicit Exception(Error error) : std::runtime_error(error.to_string()), error_(std::move(error)) {}

    /// The failure.
    const Error &error() const noexcept { return error_; }

private:
    Error error_;
};

}  // namespace inlay
