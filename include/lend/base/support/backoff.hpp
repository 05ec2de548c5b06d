#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lend/base/duration.hpp>

namespace lend::detail {

/// `span`, less up to one `parts`th of it. `draw` is any random number.
[[nodiscard]] inline Duration shortened(Duration span, std::uint64_t parts,
                                        std::uint64_t draw) noexcept {
    if (span == forever) return forever;
    const auto full = static_cast<std::uint64_t>(span.to_chrono().count());
    return std::chrono::duration<std::uint64_t, std::nano>(full - draw % (full / parts + 1));
}

struct Backoff {
    /// The pause after a failure, given the one before it, which is zero after a success.
    [[nodiscard]] Duration next(Duration last) const noexcept {
        if (last < first) return first;
        return last.to_chrono() < longest.to_chrono() / 2 ? Duration(last.to_chrono() * 2)
                                                          : longest;
    }

    Duration first = std::chrono::milliseconds(50);
    Duration longest = std::chrono::seconds(5);
};

/// A circuit breaker. It counts failures in a row, trips at a `limit` of them, and keeps the pause
/// that follows each. Up to half of a pause is cut at random, so a fleet does not retry in step.
///
/// Failed opens and failed uses are counted apart, since each has its own proof of health: a server
/// that is frozen still accepts.
class Breaker {
public:
    void record_failure(std::ptrdiff_t limit, TimePoint now, std::uint64_t draw,
                        Backoff backoff = {}) noexcept {
        ++failed_opens_;
        pause(limit, now, draw, backoff);
    }

    void record_failed_use(std::ptrdiff_t limit, TimePoint now, std::uint64_t draw,
                           Backoff backoff) noexcept {
        ++failed_uses_;
        if (is_tripped(limit)) pause(limit, now, draw, backoff);
    }

    void record_open() noexcept { forget(failed_opens_); }
    void record_use() noexcept { forget(failed_uses_); }

    void end_pause_by(TimePoint time) noexcept { retry_at_ = earlier(retry_at_, time); }

    [[nodiscard]] std::ptrdiff_t failed_uses() const noexcept { return failed_uses_; }
    [[nodiscard]] bool opens_are_failing() const noexcept { return failed_opens_ > 0; }
    [[nodiscard]] bool is_failing() const noexcept { return failures() > 0; }
    [[nodiscard]] bool is_tripped(std::ptrdiff_t limit) const noexcept {
        return failures() >= limit;
    }
    [[nodiscard]] TimePoint retry_at() const noexcept { return retry_at_; }

private:
    [[nodiscard]] std::ptrdiff_t failures() const noexcept { return failed_opens_ + failed_uses_; }

    void pause(std::ptrdiff_t limit, TimePoint now, std::uint64_t draw, Backoff backoff) noexcept {
        // Attempts that fail together are one round, and tripping starts the backoff over.
        const bool trips = failures() == limit;
        if (!trips && now < retry_at_) return;
        pause_ = backoff.next(trips ? Duration() : pause_);
        retry_at_ = after(now, shortened(pause_, 2, draw));
    }

    void forget(std::ptrdiff_t& count) noexcept {
        count = 0;
        if (!is_failing()) *this = {};
    }

    std::ptrdiff_t failed_opens_ = 0;
    std::ptrdiff_t failed_uses_ = 0;
    Duration pause_{};
    TimePoint retry_at_{};
};

}  // namespace lend::detail
