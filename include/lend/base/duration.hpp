#pragma once

#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ratio>
#include <type_traits>

namespace lend {

/// A span of time in nanoseconds that saturates: whatever is too long to hold means `forever`.
class Duration {
public:
    constexpr Duration() noexcept = default;

    /// Rounds up, so that a wait is never early. Not-a-number is zero.
    template <class Rep, class Period>
    constexpr Duration(std::chrono::duration<Rep, Period> span) noexcept
        : count_(saturate<std::ratio_divide<Period, std::nano>>(span.count())) {}

    [[nodiscard]] constexpr std::chrono::nanoseconds to_chrono() const noexcept {
        return std::chrono::nanoseconds(count_);
    }

    friend constexpr std::strong_ordering operator<=>(Duration, Duration) noexcept = default;

private:
    static constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();

    template <class Scale, class Rep>
    static constexpr std::int64_t saturate(Rep count) noexcept {
        if constexpr (std::is_integral_v<Rep> && Scale::den == 1) {
            std::int64_t product = 0;
            if (!__builtin_mul_overflow(count, Scale::num, &product)) return product;
            return count > 0 ? most : -most;
        } else {
            const long double exact = static_cast<long double>(count) * Scale::num / Scale::den;
            if (exact >= most) return most;
            if (exact <= -most) return -most;
            if (__builtin_isnan(exact)) return 0;
            const auto whole = static_cast<std::int64_t>(exact);
            return whole < exact ? whole + 1 : whole;
        }
    }

    std::int64_t count_ = 0;
};

inline constexpr Duration forever = std::chrono::nanoseconds::max();
inline constexpr Duration no_limit = forever;  // for Qt, which takes that name as a keyword
inline constexpr std::ptrdiff_t unlimited = std::numeric_limits<std::ptrdiff_t>::max();

namespace detail {

using TimePoint = std::chrono::steady_clock::time_point;

inline constexpr TimePoint never = TimePoint::max();

/// `time + span`, saturating. No clock reads below zero, so `forever` gives `never`.
[[nodiscard, gnu::always_inline]] constexpr TimePoint after(TimePoint time,
                                                            Duration span) noexcept {
    std::int64_t sum = 0;
    if (__builtin_add_overflow(time.time_since_epoch().count(), span.to_chrono().count(), &sum))
        [[unlikely]] {
        return never;
    }
    return TimePoint(std::chrono::nanoseconds(sum));
}

/// `to - from`, and zero where clocks of different grain disagree about the order.
[[nodiscard]] constexpr Duration between(TimePoint from, TimePoint to) noexcept {
    return to > from ? Duration(to - from) : Duration();
}

/// The time that is left until `deadline`.
[[nodiscard]] constexpr Duration left(TimePoint now, TimePoint deadline) noexcept {
    return deadline == never ? forever : between(now, deadline);
}

/// It compares counts, since GCC passes nested choices of whole time points through memory.
[[nodiscard, gnu::always_inline]] constexpr TimePoint earlier(TimePoint a, TimePoint b) noexcept {
    const std::int64_t first = a.time_since_epoch().count();
    const std::int64_t second = b.time_since_epoch().count();
    return TimePoint(std::chrono::nanoseconds(second < first ? second : first));
}

[[nodiscard, gnu::always_inline]] constexpr TimePoint later(TimePoint a, TimePoint b) noexcept {
    return a < b ? b : a;
}

}  // namespace detail
}  // namespace lend
