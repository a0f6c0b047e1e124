// Views of the caller's arrays.

#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../inlay.h"

namespace inlay {
namespace detail {

template <class Container>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Container &>()))>;

}  // namespace detail

/// An index into a model's vocabulary.
using Token = il_token;

/// Elements that lie side by side, and belong to someone else. It converts from an array, a std::vector, a std::span or
/// the like, and to a std::span.
template <class T>
class Span {
public:
    constexpr Span() noexcept = default;
    constexpr Span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}

    template <class Container,
              class = std::enable_if_t<std::is_convertible_v<detail::ElementOf<Container> (*)[], T (*)[]>>>
    constexpr Span(Container &&container) : Span(std::data(container), std::size(container)) {}

    /// For an argument such as `{1, 2, 3}`, whose elements last until the end of the statement.
    template <class Element = T, class = std::enable_if_t<std::is_const_v<Element>>>
    constexpr Span(std::initializer_list<std::remove_const_t<T>> list) noexcept : Span(list.begin(), list.size()) {}

    constexpr T *data() const noexcept { return data_; }
    constexpr std::size_t size() const noexcept { return size_; }
    constexpr bool empty() const noexcept { return size_ == 0; }
    constexpr T *begin() const noexcept { return data_; }
    constexpr T *end() const noexcept { return data_ + size_; }
    constexpr T &operator[](std::size_t index) const noexcept { return data_[index]; }

private:
    T *data_ = nullptr;
    std::size_t size_ = 0;
};

/// An argument that is a list of texts: `{"a", "b"}`, or an array or vector of any sort of string. It copies no text.
class Texts {
public:
    Texts(std::initializer_list<std::string_view> texts) { view(texts); }

    template <class Container,
              class = std::enable_if_t<std::is_convertible_v<detail::ElementOf<const Container> &, std::string_view>>>
    Texts(const Container &texts) {
        view(texts);
    }

    /// The three arguments that inlay.h takes for a list.
    const char *const *pointers() const noexcept { return pointers_.data(); }
    const std::size_t *lengths() const noexcept { return lengths_.data(); }
    std::size_t size() const noexcept { return lengths_.size(); }

private:
    template <class Container>
    void view(const Container &texts) {
        for (std::string_view text : texts) {
            pointers_.push_back(text.data());
            lengths_.push_back(text.size());
        }
    }

    std::vector<const char *> pointers_;
    std::vector<std::size_t> lengths_;
};

}  // namespace inlay
