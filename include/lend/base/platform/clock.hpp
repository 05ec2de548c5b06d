#pragma once

#include <chrono>
#include <cstdint>
#include <lend/base/duration.hpp>
#include <lend/base/platform/platform.hpp>

namespace lend::detail {

[[nodiscard]] inline TimePoint precise_now() noexcept { return std::chrono::steady_clock::now(); }

/// A number that differs from call to call. Not for secrets.
[[nodiscard]] inline std::uint64_t clock_entropy() noexcept {
    return static_cast<std::uint64_t>(precise_now().time_since_epoch().count());
}

/// The longest that a kernel lets pass between two ticks, and so the most that `coarse_now` lags.
inline constexpr std::chrono::milliseconds longest_tick{10};

}  // namespace lend::detail
