#pragma once

#include <atomic>
#include <chrono>
#include <lend/base/platform/clock.hpp>

namespace lend::detail {

/// The moment after a descriptor was found to have nothing more, in which it is not asked again.
/// What comes so soon is as if it had still been on its way, which no asking could have shown.
class QuietSpell {
public:
    void begin() noexcept { set(precise_now() + std::chrono::microseconds(50)); }
    void end() noexcept { set({}); }
    [[nodiscard]] bool lasts() const noexcept {
        return precise_now() < until_.load(std::memory_order_relaxed);
    }

private:
    void set(TimePoint until) noexcept { until_.store(until, std::memory_order_relaxed); }

    std::atomic<TimePoint> until_{TimePoint()};  // a reader and a writer may be on two threads
};

}  // namespace lend::detail
