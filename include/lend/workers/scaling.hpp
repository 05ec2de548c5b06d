#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <lend/base/duration.hpp>
#include <lend/base/support/function.hpp>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace lend {

/// What an elastic pool's policy is asked about. Members that were asked to stop do not count.
struct Load {
    std::ptrdiff_t running = 0;
    std::ptrdiff_t busy = 0;
    std::ptrdiff_t min = 0;
    std::ptrdiff_t max = 0;
    std::chrono::steady_clock::time_point now{};
    std::ptrdiff_t peak_busy = 0;  // the most that were busy at once since the last question
};

enum class Scale : unsigned char { hold, grow, shrink };

/// A policy's answer. It is asked again after each change, and at `ask_again` if that is set.
struct Decision {
    Scale scale = Scale::hold;
    std::optional<std::chrono::steady_clock::time_point> ask_again{};
};

/// Grows at once when no member is idle. Shrinks by one for each `cooldown` that two or more have
/// stayed idle, so a single spare never flaps.
class DeferredShrink {
public:
    constexpr explicit DeferredShrink(Duration cooldown = std::chrono::seconds(4))
        : cooldown_(cooldown) {
        if (cooldown < Duration()) {
            throw std::invalid_argument("lend: DeferredShrink::cooldown must not be negative");
        }
    }

    [[nodiscard]] constexpr Decision operator()(const Load& load) noexcept {
        const bool has_surplus = load.running - load.busy >= 2 && load.running > load.min;
        if (!has_surplus || load.running - load.peak_busy < 2) shrinks_at_ = detail::never;
        if (load.running < load.min || (load.running < load.max && load.busy >= load.running)) {
            return {Scale::grow};
        }
        if (!has_surplus || cooldown_ == forever) return {};
        const bool due = load.now >= shrinks_at_;
        if (due || shrinks_at_ == detail::never) shrinks_at_ = detail::after(load.now, cooldown_);
        return {due ? Scale::shrink : Scale::hold, shrinks_at_};
    }

private:
    Duration cooldown_;
    detail::TimePoint shrinks_at_ = detail::never;
};

namespace detail {

/// Any policy. Each pool made from the same options gets a copy of its own, if it can be copied.
class ScalingPolicy {
public:
    using Instance = Function<Decision(const Load&)>;

    template <class P>
        requires std::is_invocable_r_v<Decision, P&, const Load&>
    ScalingPolicy(P policy) {
        if constexpr (std::copy_constructible<P>) {
            make_ = [kept = std::move(policy)] { return Instance(kept); };
        } else {
            make_ = [shared = Instance(std::move(policy))] { return shared; };
        }
    }

    [[nodiscard]] Instance instance() const { return make_(); }

private:
    Function<Instance()> make_;
};

}  // namespace detail
}  // namespace lend
