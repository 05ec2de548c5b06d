#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lend/base/containers/list.hpp>
#include <lend/base/duration.hpp>

namespace lend::detail {

class TimerQueue;

/// A place in a `TimerQueue`.
class Deadlined : public Link<TimerQueue> {
public:
    [[nodiscard]] bool armed() const noexcept { return bucket_ != none; }
    /// Meaningful while armed with `TimerQueue::add`.
    [[nodiscard]] TimePoint due() const noexcept { return TimePoint(TimePoint::duration(due_)); }

private:
    friend TimerQueue;
    static constexpr std::uint8_t none = 255;

    std::int64_t due_;  // in the clock's ticks; not set until it is armed
    std::uint8_t bucket_ = none;
};

/// Deadlines in a radix heap: adding and removing one take constant time, however many there are.
///
/// A deadline's bucket is the highest bit in which it differs from the time the queue has reached.
/// Only the lowest bucket is ever sorted out, and only when its time comes, so a limit that never
/// fires costs two list operations. Equal deadlines come due in the order they were added.
class TimerQueue {
public:
    void add(Deadlined& timer, TimePoint due) noexcept {
        const auto differs = static_cast<std::uint64_t>(due.time_since_epoch().count() ^
                                                        reached_.time_since_epoch().count());
        const std::size_t index =
            due <= reached_ ? overdue : static_cast<std::size_t>(std::bit_width(differs));
        Bucket& bucket = buckets_[index];
        bucket.earliest = bucket.timers.empty() ? due : earlier(bucket.earliest, due);
        used_ |= std::uint64_t{1} << index;
        link(timer, due, index);
    }

    /// Counts `span` from the next `stamp`. That spares a clock read and is never early.
    void add_unstamped(Deadlined& timer, Duration span) noexcept {
        link(timer, TimePoint(span.to_chrono()), unstamped);
    }

    void stamp(TimePoint now) noexcept {
        auto& timers = buckets_[unstamped].timers;
        while (!timers.empty()) {
            Deadlined& first = timers.pop_front();
            const std::int64_t span = first.due_;
            add(first, after(now, first.due().time_since_epoch()));
            // Most limits are of one length, and then their bucket is known.
            const TimePoint due = first.due();
            const std::size_t index = first.bucket_;
            while (!timers.empty() && timers.front().due_ == span)
                link(timers.pop_front(), due, index);
        }
    }

    void remove(Deadlined& timer) noexcept {
        if (!timer.armed()) return;
        buckets_[timer.bucket_].timers.remove(timer);
        timer.bucket_ = Deadlined::none;
    }

    /// No stamped deadline is earlier than this. After removals, none may be exactly then.
    [[nodiscard]] TimePoint next() noexcept {
        for (; used_ != 0; used_ &= used_ - 1) {
            if (!lowest().timers.empty()) return lowest().earliest;
        }
        return never;
    }

    /// How many timers share the earliest deadline, if that is not after `now`.
    [[nodiscard]] std::ptrdiff_t gather_due(TimePoint now) noexcept {
        while (buckets_[overdue].timers.empty()) {
            const TimePoint time = next();
            if (time > now || time == never) return 0;
            reached_ = time;
            auto& timers = lowest().timers;
            while (!timers.empty()) {
                Deadlined& timer = timers.pop_front();
                add(timer, timer.due());
            }
        }
        return buckets_[overdue].timers.size();
    }

    /// Takes one of those that `gather_due` counted.
    [[nodiscard]] Deadlined& take_due(std::size_t index = 0) noexcept {
        auto place = buckets_[overdue].timers.begin();
        for (; index > 0; --index) ++place;
        remove(*place);
        return *place;
    }

private:
    struct Bucket {
        List<Deadlined, TimerQueue> timers;
        TimePoint earliest{};
    };

    static constexpr std::size_t overdue = 0;
    static constexpr std::size_t unstamped = 64;

    void link(Deadlined& timer, TimePoint due, std::size_t index) noexcept {
        timer.due_ = due.time_since_epoch().count();
        timer.bucket_ = static_cast<std::uint8_t>(index);
        buckets_[index].timers.push_back(timer);
    }

    Bucket& lowest() noexcept {
        return buckets_[static_cast<std::size_t>(std::countr_zero(used_))];
    }

    std::uint64_t used_ = 0;  // a bit for each bucket that may hold a timer
    TimePoint reached_{};
    std::array<Bucket, unstamped + 1> buckets_;
};

/// A deadline on a loop. It is armed, removed and expired on that loop's thread only.
class Timer : public Deadlined {
public:
    virtual void expire() noexcept = 0;

protected:
    ~Timer() = default;
};

}  // namespace lend::detail
