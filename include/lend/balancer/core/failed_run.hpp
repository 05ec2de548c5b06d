#pragma once

#include <lend/balancer/core/roster.hpp>
#include <optional>

namespace lend::detail::balance {

/// Follows the members in use while they fail every lease. They have nobody to be held against, so
/// once the run is too long for chance, callers try the other rotations in turn. If those all fail
/// too the outage is everyone's, and they are left alone for a while.
class FailedRun {
public:
    FailedRun(const Roster& roster, const UsualFailures& usual) noexcept
        : roster_(roster), usual_(usual) {}

    [[nodiscard]] bool has_begun() const noexcept { return length_ + excused_ > 0; }
    [[nodiscard]] bool is_unlikely() const noexcept { return length_ >= usual_.unlikely_run(); }

    /// Where callers go instead, or null.
    [[nodiscard]] const Rotation* to_try() const noexcept {
        return failed_up_to_ ? roster_.next_after(*failed_up_to_) : nullptr;
    }

    /// Under overload, callers come with too little time left. It takes many such to begin a run.
    void note_failure(const Rotation& rotation, bool is_excused) noexcept {
        if (is_excused && length_ == 0 && ++excused_ < 64) return;
        const Rotation& in_use = roster_.in_use();
        if (&rotation == &in_use && ++length_ >= next_try_at_ && is_unlikely())
            failed_up_to_ = failed_up_to_.value_or(in_use.rank());
        if (!failed_up_to_) return;
        // So many that each of its members has had a turn.
        if (&rotation == to_try() && ++failed_tries_ >= 2 * rotation.members().size() - 1) {
            failed_up_to_ = rotation.rank();
            failed_tries_ = 0;
        }
        if (to_try() != nullptr) return;
        failed_up_to_.reset();
        next_try_at_ = length_ + std::min<std::ptrdiff_t>(7 * length_, 250);
    }

    void end() noexcept {
        length_ = excused_ = failed_tries_ = next_try_at_ = 0;
        failed_up_to_.reset();
    }

private:
    const Roster& roster_;
    const UsualFailures& usual_;
    std::ptrdiff_t length_ = 0;
    std::ptrdiff_t excused_ = 0;        // failures before it began
    std::ptrdiff_t next_try_at_ = 0;    // a length
    std::optional<Rank> failed_up_to_;  // set while others are being tried
    std::ptrdiff_t failed_tries_ = 0;   // in the rotation after that
};

}  // namespace lend::detail::balance
