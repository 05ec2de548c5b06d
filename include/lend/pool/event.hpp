#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lend/base/duration.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/support/function.hpp>
#include <string_view>

namespace lend {

/// Why a resource left its pool.
enum class DropReason : unsigned char {
    none,
    discarded,     // by `Lease::discard` or `Lease::fail`
    unsettled,     // its lease ended without `give_back`
    detached,      // by `Lease::detach`; it lives on and is not closed
    not_reusable,  // `reusable` refused it
    check_failed,
    reset_failed,
    idle_timeout,
    max_idle,
    max_lifetime,
    max_uses,
    invalidated,
    resized,
    made_room,  // for another key, or for a caller who wants a fresh one
    stopped,
    lost,  // a process that exited
};

namespace detail {

/// In the same order. The counts of drops take their number from it.
inline constexpr std::array drop_reason_names{
    "none",         "discarded",    "unsettled", "detached",     "not_reusable", "check_failed",
    "reset_failed", "idle_timeout", "max_idle",  "max_lifetime", "max_uses",     "invalidated",
    "resized",      "made_room",    "stopped",   "lost"};
static_assert(drop_reason_names.size() == static_cast<std::size_t>(DropReason::lost) + 1);

}  // namespace detail

/// The enumerator's name.
[[nodiscard]] constexpr std::string_view to_string(DropReason reason) noexcept {
    const auto index = static_cast<std::size_t>(reason);
    return index < detail::drop_reason_names.size() ? detail::drop_reason_names[index] : "unknown";
}

/// What an observer is told. Its views are valid during the call only.
struct Event {
    enum class Kind : unsigned char {
        opened,       // duration: of the open
        open_failed,  // duration: of the open; error; text
        lent,         // duration: of the wait; file and line
        returned,     // duration: of the use, however the lease ended; file and line
        dropped,      // duration: the resource's age; reason; text: what a hook threw
        timed_out,    // duration: the limit; error; text; file and line
        rejected,     // error: `overloaded` or `unavailable`; text; file and line
        leak,  // duration: the lease's age; file and line; text: if the whole pool is at fault
    };

    Kind kind = Kind::opened;
    std::string_view pool{};
    Duration duration{};
    DropReason reason = DropReason::none;
    Errc error{};
    std::string_view text{};
    const char* file = "";  // where `acquire` was called
    int line = 0;
    std::uint64_t resource = 0;  // its `Lease::id`, or 0 if the event concerns none
    std::uint64_t tag = 0;       // from the caller's `AcquireOptions`
    std::string_view key{};      // in a `KeyedPool`, if the key can be printed
};

/// Called on whichever thread the event happens, under no lock. What it throws is ignored.
using Observer = detail::Function<void(const Event&)>;

}  // namespace lend
