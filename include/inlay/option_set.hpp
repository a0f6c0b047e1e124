// What all sets of options share.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "handle.hpp"
#include "span.hpp"

namespace inlay {
namespace detail {

class Call;

}  // namespace detail

/// A copy of an option's value, for setting a key by its name.
class OptionValue {
public:
    /// An integer or a flag.
    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    OptionValue(Integer value) : kind_(Kind::integer), integer_(static_cast<std::int64_t>(value)) {}
    /// A float.
    OptionValue(double value) : kind_(Kind::real), real_(value) {}
    /// A text, or a choice by its name.
    template <class Text, std::enable_if_t<std::is_convertible_v<const Text &, std::string_view>, int> = 0>
    OptionValue(const Text &value) : kind_(Kind::text), texts_(1, std::string(std::string_view(value))) {}
    /// An object, such as a Source, a Lora or a Model. It must still be open when a call takes the options.
    template <class Raw>
    OptionValue(const Handle<Raw> &value)
        : kind_(Kind::handle), id_(value.raw().id), loans_(detail::Lender::loans(value)) {}

    /// A JSON document.
    static OptionValue json(std::string_view document) {
        OptionValue value(document);
        value.kind_ = Kind::json;
        return value;
    }

    /// A list of texts.
    static OptionValue list(const Texts &texts) {
        if (texts.size() == 0) return json("[]");
        OptionValue value(0);
        value.kind_ = Kind::list;
        for (std::size_t index = 0; index < texts.size(); index++) {
            value.texts_.emplace_back(std::string_view(texts.pointers()[index], texts.lengths()[index]));
        }
        return value;
    }

private:
    friend class detail::Call;
    enum class Kind { integer, real, text, json, list, handle };

    Kind kind_;
    std::int64_t integer_ = 0;
    double real_ = 0;
    std::vector<std::string> texts_;
    std::uint64_t id_ = 0;
    std::shared_ptr<detail::Loans> loans_;
};

namespace detail {

class Settings {
protected:
    void store(std::string_view key, OptionValue value) {
        for (auto &entry : entries_) {
            if (entry.first == key) {
                entry.second = std::move(value);
                return;
            }
        }
        entries_.emplace_back(key, std::move(value));
    }

private:
    friend class Call;

    std::vector<std::pair<std::string, OptionValue>> entries_;
};

}  // namespace detail

/// The base of each set of options. A set is a plain value that can be copied and used any number of times. A key that
/// is not set takes its default, and values are checked by the call that takes them.
template <class Self>
class OptionSet : public detail::Settings {
public:
    /// Sets a key by its name, such as one of a library that is later than this header.
    Self &set(std::string_view key, OptionValue value) & {
        store(key, std::move(value));
        return static_cast<Self &>(*this);
    }
    Self set(std::string_view key, OptionValue value) && { return std::move(set(key, std::move(value))); }
};

}  // namespace inlay
