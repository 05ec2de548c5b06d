#pragma once

#include <array>
#include <cstdio>
#include <exception>
#include <lend/base/duration.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

namespace lend::detail {

/// What a failure says of itself.
template <class Failure>
[[nodiscard]] std::string text_of(const Failure& failure) {
    if constexpr (requires { std::string(failure.message()); }) {
        return std::string(failure.message());
    } else if constexpr (requires { std::string(failure.what()); }) {
        return std::string(failure.what());
    } else if constexpr (std::is_error_code_enum_v<Failure> || std::is_same_v<Failure, std::errc>) {
        return make_error_code(failure).message();
    } else if constexpr (requires(std::ostream& out) { out << failure; }) {
        std::ostringstream out;
        out << failure;
        return out.str();
    } else if constexpr (std::is_enum_v<Failure>) {
        return "error " + std::to_string(static_cast<long long>(failure));
    } else {
        return "unknown error";
    }
}

[[nodiscard]] inline std::string text_of(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& caught) {
        return caught.what();
    } catch (...) {
        return "unknown exception";
    }
}

inline void append_hex(std::string& text, unsigned char byte) {
    constexpr std::string_view digits = "0123456789abcdef";
    text += {digits[byte / 16U], digits[byte % 16U]};
}

/// A user's name for something, made safe to print inside one line and between quotes.
[[nodiscard]] inline std::string escaped(std::string_view name) {
    std::string text;
    for (const char letter : name) {
        const auto byte = static_cast<unsigned char>(letter);
        if (letter == '"' || letter == '\\') {
            text += {'\\', letter};
        } else if (letter == '\n') {
            text += "\\n";
        } else if (byte < 0x20 || byte == 0x7f) {
            append_hex(text += "\\x", byte);
        } else {
            text += letter;
        }
    }
    return text;
}

[[nodiscard]] inline std::string text_of(Duration span) {
    const auto ms = static_cast<double>(span.to_chrono().count()) / 1e6;
    std::array<char, 32> text{};
    if (ms < 1000) {
        std::snprintf(text.data(), text.size(), "%.4g ms", ms > 0 ? ms : 0);
    } else {
        std::snprintf(text.data(), text.size(), ms < 1e7 ? "%.4g s" : "%.0f s", ms / 1000);
    }
    return text.data();
}

}  // namespace lend::detail
