#pragma once

#include <chrono>
#include <lend/pool/core/slot.hpp>
#include <lend/pool/stats.hpp>
#include <numeric>

namespace lend::detail {

/// The totals of one group, or a sum of such. A lease is entered when it ends, and a snapshot adds
/// those that have not, so a grant that is passed on is never counted and no total ever falls.
class Totals {
public:
    [[gnu::always_inline]] void lease_ended(Slot& slot, TimePoint now) noexcept {
        count_lease(slot);
        uses_.add(now - slot.lease.began);
        ++slot.uses;
    }

    void opened(Duration took) noexcept {
        ++opened_;
        opens_.add(took);
    }

    void open_failed() noexcept { ++open_failures_; }

    void refused(Errc why) noexcept {
        if (why == Errc::timed_out) ++timeouts_;
        if (why == Errc::cancelled) ++cancelled_;
        if (why == Errc::overloaded || why == Errc::unavailable) ++rejected_;
    }

    void dropped(DropReason reason) noexcept { ++drops_.at(static_cast<std::size_t>(reason)); }

    [[nodiscard]] std::ptrdiff_t ended_leases() const noexcept { return acquired_; }

    [[nodiscard]] std::chrono::duration<double> mean_open() const noexcept {
        return opens_.histogram(opened_).sum / static_cast<double>(opened_ > 0 ? opened_ : 1);
    }

    [[nodiscard]] std::chrono::duration<double> mean_use() const noexcept {
        const Histogram uses = uses_.histogram(acquired_);
        return uses.sum / static_cast<double>(uses.count > 0 ? uses.count : 1);
    }

    /// Adds a group's totals, and the leases that it has out.
    void add(const Totals& other, const List<Slot>& leases) noexcept {
        acquired_ += other.acquired_;
        first_uses_ += other.first_uses_;
        opened_ += other.opened_;
        open_failures_ += other.open_failures_;
        timeouts_ += other.timeouts_;
        cancelled_ += other.cancelled_;
        rejected_ += other.rejected_;
        for (std::size_t i = 0; i < drops_.size(); ++i) drops_[i] += other.drops_[i];
        waits_.add(other.waits_);
        opens_.add(other.opens_);
        uses_.add(other.uses_);
        for (const Slot& slot : leases) {
            if (!slot.lease.is_delivered()) continue;
            count_lease(slot);
            ++unended_;
        }
    }

    void fill_in(Stats& stats) const noexcept {
        const auto drops = [this](DropReason why) { return drops_[static_cast<std::size_t>(why)]; };
        stats.acquired = acquired_;
        stats.reused = acquired_ - first_uses_;
        stats.opened = opened_;
        stats.open_failures = open_failures_;
        stats.timeouts = timeouts_;
        stats.cancelled = cancelled_;
        stats.rejected = rejected_;
        stats.dropped = std::accumulate(drops_.begin(), drops_.end(), std::ptrdiff_t{0});
        stats.evicted = drops(DropReason::idle_timeout);
        stats.unsettled = drops(DropReason::unsettled);
        stats.discarded = drops(DropReason::discarded);
        stats.lost = drops(DropReason::lost);
        stats.dropped_by_reason = drops_;
        stats.wait_time = waits_.histogram(acquired_);
        stats.open_time = opens_.histogram(opened_);
        stats.use_time = uses_.histogram(acquired_ - unended_);
    }

private:
    [[gnu::always_inline]] void count_lease(const Slot& slot) noexcept {
        ++acquired_;
        if (slot.uses == 0) [[unlikely]] {
            ++first_uses_;
        }
        if (slot.lease.waited != Duration()) waits_.add(slot.lease.waited);
    }

    std::ptrdiff_t acquired_ = 0;
    HistogramBuilder uses_;
    HistogramBuilder waits_;
    HistogramBuilder opens_;
    std::ptrdiff_t unended_ = 0;  // of the acquired; only in a sum
    std::ptrdiff_t first_uses_ = 0;
    std::ptrdiff_t opened_ = 0;
    std::ptrdiff_t open_failures_ = 0;
    std::ptrdiff_t timeouts_ = 0;
    std::ptrdiff_t cancelled_ = 0;
    std::ptrdiff_t rejected_ = 0;
    decltype(Stats::dropped_by_reason) drops_{};
};

}  // namespace lend::detail
