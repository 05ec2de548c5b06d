#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <vector>

// The kinds of value that go to a server and come back.

namespace lend::detail {

template <class>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

/// A `char` could mean a letter or a number, so it is neither.
template <class T>
concept Number = std::is_arithmetic_v<T> && !std::same_as<T, bool> && !std::same_as<T, char>;

template <class T>
concept ByteRange = std::ranges::contiguous_range<T> &&
                    (std::same_as<std::ranges::range_value_t<T>, std::byte> ||
                     std::same_as<std::ranges::range_value_t<T>, unsigned char>);

template <ByteRange T>
[[nodiscard]] std::string_view text_in_bytes(const T& bytes) noexcept {
    return {reinterpret_cast<const char*>(std::ranges::data(bytes)), std::ranges::size(bytes)};
}

template <class T>
concept ByteVector =
    std::same_as<T, std::vector<std::byte>> || std::same_as<T, std::vector<unsigned char>>;

}  // namespace lend::detail
