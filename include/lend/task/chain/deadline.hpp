#pragma once

#include <chrono>
#include <lend/base/duration.hpp>

namespace lend::detail {

/// What `.within` and `.until` have asked for. The earliest limit wins.
class Deadline {
public:
    void within(Duration span) noexcept {
        if (span < span_) span_ = span;
    }

    template <class D>
    void until(std::chrono::time_point<std::chrono::steady_clock, D> time) noexcept {
        time_ = earlier(time_, TimePoint(Duration(time.time_since_epoch()).to_chrono()));
    }

    [[nodiscard]] bool limits() const noexcept { return span_ != forever || time_ != never; }
    [[nodiscard]] bool is_relative() const noexcept { return time_ == never; }
    [[nodiscard]] Duration span() const noexcept { return span_; }

    /// The deadline of a wait that begins at `now`.
    [[nodiscard]] TimePoint from(TimePoint now) const noexcept {
        return earlier(time_, after(now, span_));
    }

private:
    Duration span_ = forever;
    TimePoint time_ = never;
};

}  // namespace lend::detail
