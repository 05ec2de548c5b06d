#pragma once

#include <chrono>
#include <cmath>
#include <lend/base/platform/clock.hpp>
#include <lend/base/support/backoff.hpp>
#include <lend/pool/stats.hpp>
#include <optional>
#include <string>

// What a `Balancer` knows of one member. It learns all of it from the pool's statistics and errors.

namespace lend::detail {

/// A pool's recent use time, as in Finagle's peak EWMA: a rise counts at once, and then decays.
class UseTime {
public:
    using Seconds = std::chrono::duration<double>;

    /// Null if no lease has said anything for a while. The member is then tried as an equal.
    [[nodiscard]] std::optional<Seconds> update(const Stats& stats, TimePoint now) noexcept {
        const Histogram& uses = stats.use_time;
        // The pool's clock is coarse, so only a sum of many short leases says how long they take.
        if (uses.count > sampled_count_ && uses.sum - sampled_sum_ >= longest_tick) {
            note((uses.sum - sampled_sum_) / static_cast<double>(uses.count - sampled_count_), now);
            sampled_count_ = uses.count;
            sampled_sum_ = uses.sum;
        }

        // A server that has frozen ends no lease, so one that is out counts by its age. That stops
        // after a while, since it may be meant to last.
        const Duration age = between(unanswered_since_, now);
        if (uses.count > ended_ || age > std::chrono::seconds(1)) {
            ended_ = std::max(ended_, uses.count);
            acquired_ = stats.acquired;
            unanswered_since_ = never;
        } else if (stats.acquired > acquired_) {
            unanswered_since_ = earlier(unanswered_since_, now);
            if (age.to_chrono() > decayed(now) && age > std::chrono::milliseconds(1))
                note(age.to_chrono(), now);
        }
        if (now >= after(noted_at_, memory) || peak_ == Seconds()) return std::nullopt;
        return decayed(now);
    }

private:
    static constexpr std::chrono::seconds decay_time{5};
    static constexpr std::chrono::seconds memory{20};

    [[nodiscard]] Seconds decayed(TimePoint now) const noexcept {
        const Duration since = between(noted_at_, now);
        if (since >= memory) return {};
        return peak_ * std::exp(-(Seconds(since.to_chrono()) / decay_time));
    }

    void note(Seconds use, TimePoint now) noexcept {
        peak_ = std::max(use, decayed(now));
        noted_at_ = now;
    }

    Seconds peak_{};
    TimePoint noted_at_{};
    Seconds sampled_sum_{};  // these two are the pool's totals at the last sample
    std::ptrdiff_t sampled_count_ = 0;
    std::ptrdiff_t ended_ = 0;  // and these at the last time that a lease was seen to end
    std::ptrdiff_t acquired_ = 0;
    TimePoint unanswered_since_ = never;
};

/// Whether a member is set aside, and when it is probed.
class MemberHealth {
public:
    [[nodiscard]] bool is_set_aside() const noexcept { return look_at_ != never; }
    [[nodiscard]] const std::string& reason() const noexcept { return reason_; }
    [[nodiscard]] TimePoint set_aside_at() const noexcept { return changed_at_; }

    void set_aside(std::string reason, const Stats& stats, TimePoint now,
                   std::uint64_t draw) noexcept {
        reason_ = std::move(reason);
        if (is_set_aside()) return;
        // One that fails again soon after its return goes on from its last pause.
        if (between(changed_at_, now) > backoff.longest) pause_ = {};
        changed_at_ = now;
        opened_ = stats.opened;
        pause(now, draw);
        look_at_ = probe_at_;
    }

    /// A caller has waited in vain since `began`. Gives for how long callers have, one after
    /// another.
    [[nodiscard]] Duration note_stall(const Stats& stats, TimePoint began, TimePoint now) noexcept {
        const std::ptrdiff_t progress = stats.acquired + stats.opened;
        if (std::exchange(progress_, progress) != progress) stalled_since_ = began;
        return between(stalled_since_, now);
    }

    void bring_back(TimePoint now) noexcept {
        if (std::exchange(look_at_, never) != never) changed_at_ = now;
    }

    /// True, for one caller, if it is time to `review`.
    [[nodiscard]] bool claim_review(TimePoint now) noexcept {
        if (now < look_at_) return false;
        look_at_ = after(now, backoff.first);
        return true;
    }

    /// Brings it back if it has a resource to show. True if it must be probed instead.
    [[nodiscard]] bool review(const Stats& stats, TimePoint now, std::uint64_t draw) noexcept {
        if (stats.idle > 0 || stats.opened > opened_) bring_back(now);
        if (!is_set_aside() || now < probe_at_) return false;
        pause(now, draw);
        return true;
    }

private:
    static constexpr Backoff backoff{std::chrono::milliseconds(100), std::chrono::seconds(5)};

    void pause(TimePoint now, std::uint64_t draw) noexcept {
        pause_ = backoff.next(pause_);
        probe_at_ = after(now, shortened(pause_, 2, draw));
    }

    std::string reason_;
    TimePoint changed_at_{};
    TimePoint look_at_ = never;
    TimePoint probe_at_{};
    Duration pause_{};
    TimePoint stalled_since_{};
    std::ptrdiff_t progress_ = -1;  // the pool's leases and opens by then
    std::ptrdiff_t opened_ = 0;     // the pool's total when it was set aside
};

}  // namespace lend::detail
