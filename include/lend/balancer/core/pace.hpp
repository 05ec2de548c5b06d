#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <lend/base/duration.hpp>
#include <lend/base/platform/clock.hpp>
#include <utility>

// Which members are slow. Times are kept as logarithms, so that a judgement holds alike for leases
// of microseconds and of minutes, and each lease is held against those of its own time.

namespace lend::detail::balance {

/// What all members' leases take.
class UsualPace {
public:
    /// How long a lease may last before it is unusual. It is `forever` until one has ended.
    [[nodiscard]] Duration patience() const noexcept { return patience_; }

private:
    friend class Pace;

    double level_ = 0;
    double spread_ = 0;  // how far leases stray from their own member's level
    Duration patience_ = forever;
};

/// How much slower or faster one member's leases are than usual.
class Pace {
public:
    /// How many turns its equals have for each of its own.
    [[nodiscard]] double slowness() const noexcept { return slowness_; }

    /// As `UsualPace::patience`, for this member.
    [[nodiscard]] Duration patience(const UsualPace& usual) const noexcept {
        if (lag_ <= 0 || usual.patience_ == forever) return usual.patience_;
        return usual.patience_.to_chrono() * std::exp2(lag_);
    }

    /// A lease that `began` then has ended well.
    [[gnu::noinline]] void note(TimePoint began, Duration lease, UsualPace& usual) noexcept {
        const double level = std::log2(std::max(Seconds(lease.to_chrono()), shortest).count());
        if (usual.patience_ == forever) usual.level_ = level;
        const double lag = level - usual.level_;
        const double surprise = lag - lag_;
        // Less than this is noise, and moves nobody.
        const double margin = 0.5 + 0.75 * usual.spread_;
        // A long lease may be meant to last. It counts only if the last was long too, and none that
        // began later has been quick.
        const bool is_long = surprise > std::max(margin, 2.0);
        if (!is_long) last_quick_ = later(last_quick_, began);
        if (is_long && began <= last_quick_) return;
        if (!std::exchange(was_long_, is_long) && is_long) return;

        // A slow member has few turns, so a single one must do to show that it has recovered.
        const bool has_recovered = lag_ > margin && surprise < -2 * margin;
        lag_ += has_recovered ? surprise * 3 / 4 : bounded(surprise) / 4;
        usual.level_ += bounded(lag) / 4;
        usual.spread_ += (std::abs(bounded(surprise)) - usual.spread_) / 32;
        usual.patience_ = std::max<Duration>(Seconds(std::exp2(usual.level_ + usual.spread_ + 3)),
                                             2 * longest_tick);
        const double beyond = std::clamp(3 * (std::abs(lag_) - margin), 0.0, 10.0);
        slowness_ = std::exp2(std::copysign(beyond, lag_));
    }

private:
    using Seconds = std::chrono::duration<double>;
    static constexpr Seconds shortest = std::chrono::microseconds(20);  // below it, all are alike

    /// However long one lease is, it counts as no more than 16 times the rest.
    [[nodiscard]] static double bounded(double doublings) noexcept {
        return std::clamp(doublings, -4.0, 4.0);
    }

    double lag_ = 0;
    double slowness_ = 1;
    TimePoint last_quick_{};  // when the latest lease began that was not long
    bool was_long_ = false;
};

}  // namespace lend::detail::balance
