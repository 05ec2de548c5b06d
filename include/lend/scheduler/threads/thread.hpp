#pragma once

#include <cstddef>
#include <lend/base/platform/platform.hpp>
#include <string>
#include <string_view>

namespace lend::detail {

/// The most threads that one pool or group may have.
inline constexpr std::ptrdiff_t most_threads = 4096;

/// `prefix-number`, with the prefix trimmed to fit the kernel's 15 bytes.
[[nodiscard]] inline std::string thread_name(std::string_view prefix, std::ptrdiff_t number) {
    const std::string suffix = '-' + std::to_string(number);
    prefix = prefix.substr(0, prefix.find('\0'));
    std::size_t size = suffix.size() < 15 ? 15 - suffix.size() : 0;
    // Never cut inside a UTF-8 character.
    while (size > 0 && size < prefix.size() && (prefix[size] & 0xC0) == 0x80) --size;
    return std::string(prefix.substr(0, size)) + suffix;
}

}  // namespace lend::detail
