#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

// Reading what people type, and what servers say.

namespace lend::detail {

/// With which Windows begins a file of UTF-8.
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
inline constexpr std::string_view decimal_digits = "0123456789";
inline constexpr std::string_view blanks = " \t\r\n";

[[nodiscard]] inline std::string_view trimmed(std::string_view text) noexcept {
    const std::size_t first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

/// In ASCII, whatever the locale.
[[nodiscard]] constexpr char lower(char letter) noexcept {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
}

[[nodiscard]] inline bool same_but_for_case(std::string_view a, std::string_view b) noexcept {
    return std::ranges::equal(a, b, [](char x, char y) { return lower(x) == lower(y); });
}

[[nodiscard]] inline bool is_one_of(std::string_view word,
                                    std::initializer_list<std::string_view> words) noexcept {
    return std::ranges::any_of(words, [word](auto each) { return same_but_for_case(word, each); });
}

/// Drops `text` up to the end of the first `part`, in any case. False if there is none.
[[nodiscard]] inline bool skip_past(std::string_view& text, std::string_view part) noexcept {
    const auto found = std::search(text.begin(), text.end(), part.begin(), part.end(),
                                   [](char x, char y) { return lower(x) == lower(y); });
    if (found == text.end()) return false;
    text.remove_prefix(static_cast<std::size_t>(found - text.begin()) + part.size());
    return true;
}

/// Drops `prefix` from `text`, if that begins with it.
[[nodiscard]] inline bool take(std::string_view& text, std::string_view prefix) noexcept {
    const bool is_there = text.starts_with(prefix);
    if (is_there) text.remove_prefix(prefix.size());
    return is_there;
}

/// Gives what comes before the first `end`, and drops that too.
inline std::string_view take_until(std::string_view& text, char end) noexcept {
    const std::string_view part = text.substr(0, text.find(end));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    return part;
}

/// Gives and drops the start of `text` that is made of these `letters`.
inline std::string_view take_all_of(std::string_view& text, std::string_view letters) noexcept {
    const std::string_view part = text.substr(0, text.find_first_not_of(letters));
    text.remove_prefix(part.size());
    return part;
}

/// A server quotes users' values, which must not break a line of a log.
[[nodiscard]] inline std::string one_line(std::string_view text) {
    std::string line;
    for (const char letter : trimmed(text)) {
        const bool is_control = static_cast<unsigned char>(letter) < ' ';
        if (!is_control || !line.ends_with(' ')) line += is_control ? ' ' : letter;
    }
    return line;
}

/// Nothing unless all of `text` is a number that fits.
template <class Number>
[[nodiscard]] std::optional<Number> number_in(std::string_view text) noexcept {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

}  // namespace lend::detail
