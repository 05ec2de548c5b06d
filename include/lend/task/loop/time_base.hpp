#pragma once

#include <lend/base/duration.hpp>
#include <lend/base/platform/clock.hpp>
#include <lend/task/loop/loop.hpp>

namespace lend::detail {

/// One clock for an object that many threads and loops use. It never runs backwards. It follows
/// the steady clock, or the virtual one of a simulator that is the object's home.
/// The object's lock guards it. `loop` is that of the calling thread, or null.
class TimeBase {
public:
    /// The last reading.
    [[nodiscard]] TimePoint now() const noexcept { return now_; }

    /// At most one kernel tick old.
    [[gnu::always_inline]] TimePoint read(const Loop* loop) noexcept {
        return read<coarse_now>(loop);
    }
    TimePoint read_exactly(const Loop* loop) noexcept { return read<precise_now>(loop); }

    /// The same as `read`, while it follows no simulator and agrees with its home.
    [[gnu::always_inline]] TimePoint read_steady(const Loop* loop) noexcept {
        return now_ = later(now_, steady_time<coarse_now>(loop));
    }

    /// The object has moved to `home`, or with null, has none.
    void follow(const Loop* home) noexcept {
        const Loop* const simulator = home != nullptr && home->is_simulated ? home : nullptr;
        if (simulator != simulator_ && now_ != TimePoint()) {
            const TimePoint time = read_exactly(nullptr);
            offset_ = time - (simulator != nullptr ? simulator->clock() : precise_now());
        }
        simulator_ = simulator;
    }

    /// What the home's clock will say when this one says `time`.
    [[nodiscard]] TimePoint at_home(TimePoint time) const noexcept {
        return time == never ? never : after(time, -offset_);
    }

    [[nodiscard]] bool agrees_with_home() const noexcept { return offset_.count() == 0; }

private:
    template <TimePoint (*Steady)() noexcept>
    [[gnu::always_inline]] TimePoint read(const Loop* loop) noexcept {
        if (simulator_ != nullptr) [[unlikely]] {
            return advance(simulator_->clock());
        }
        return advance(steady_time<Steady>(loop));
    }

    template <TimePoint (*Steady)() noexcept>
    [[gnu::always_inline]] static TimePoint steady_time(const Loop* loop) noexcept {
        const TimePoint time = Steady();
        // A loop's own reading is often the finer one.
        return loop != nullptr ? later(time, loop->recent_steady()) : time;
    }

    [[gnu::always_inline]] TimePoint advance(TimePoint time) noexcept {
        return now_ = later(now_, time + offset_);
    }

    TimePoint now_{};
    const Loop* simulator_ = nullptr;
    TimePoint::duration offset_{};  // bridges a change between real and virtual time
};

}  // namespace lend::detail
