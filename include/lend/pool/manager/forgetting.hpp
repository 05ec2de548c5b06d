#pragma once

#include <cstddef>
#include <lend/pool/manager/messages.hpp>
#include <optional>

namespace lend::detail {

/// Finds a program that never calls `give_back`. Its pool works, but opens a resource for every
/// lease. The pool's lock guards it.
class ForgettingFinder {
public:
    static constexpr std::ptrdiff_t leases = 100;
    static constexpr const char* remark =
        "its first 100 leases have all ended without give_back() or with failed work, so each has "
        "cost an open";

    explicit ForgettingFinder(const Inventory& inventory) noexcept : inventory_(inventory) {}

    /// For a lease that has just ended unsettled. Gives it if it is the last of the pool's first
    /// `leases`, and all of those ended so.
    [[nodiscard]] std::optional<CallerInfo> note_unsettled(const Slot& slot) noexcept {
        if (++unsettled_ != leases) return std::nullopt;
        std::ptrdiff_t ended = inventory_.forgotten.ended_leases();
        for (const Group& group : inventory_.groups) ended += group.totals.ended_leases();
        if (ended != leases) return std::nullopt;
        return CallerInfo::of(slot, inventory_.state.clock.now());
    }

private:
    const Inventory& inventory_;
    std::ptrdiff_t unsettled_ = 0;
};

}  // namespace lend::detail
