#pragma once

#include <cstddef>
#include <cstdint>
#include <lend/base/result.hpp>
#include <lend/io/stream/input_buffer.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// A frame is a 32-bit big-endian header and its payload. The header's low 31 bits are the payload's
// size. With its top bit set, the payload is at the start of the shared region, not in the pipe.

namespace lend::detail {

inline constexpr std::uint32_t in_region = std::uint32_t{1} << 31;
inline constexpr std::size_t header_size = 4;

/// What goes into the pipe. A large payload goes into `region`, if it fits.
[[nodiscard]] inline std::string make_frame(std::string payload, std::span<char> region) {
    constexpr std::size_t worthwhile = 4096;
    auto header = static_cast<std::uint32_t>(payload.size());
    if (payload.size() >= worthwhile && payload.size() <= region.size()) {
        payload.copy(region.data(), payload.size());
        payload.clear();
        header |= in_region;
    }
    payload.insert(0, header_size, '\0');
    for (std::size_t i = header_size; i > 0; header >>= 8)
        payload[--i] = static_cast<char>(header & 0xff);
    return payload;
}

/// The next payload, an error, or nothing while more bytes could complete it.
[[nodiscard]] inline std::optional<Result<std::string>> take_frame(InputBuffer& input,
                                                                   std::size_t limit,
                                                                   std::span<const char> region) {
    if (input.size() < header_size) return std::nullopt;
    std::uint32_t header = 0;
    for (const char byte : input.view().substr(0, header_size)) {
        header = header << 8 | static_cast<unsigned char>(byte);
    }
    const std::size_t size = header & ~in_region;
    const bool shared = (header & in_region) != 0;
    if (size > limit) return fail(Errc::too_large);
    if (shared && size > region.size()) return fail(std::errc::bad_message);
    if (!shared && input.size() - header_size < size) return std::nullopt;
    std::string payload(shared ? std::string_view(region.data(), size)
                               : input.view().substr(header_size, size));
    input.consume(header_size + (shared ? 0 : size));
    return payload;
}

}  // namespace lend::detail
