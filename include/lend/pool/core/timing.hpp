#pragma once

#include <chrono>
#include <cstdint>
#include <lend/pool/options.hpp>

// The small values with which a group keeps track of time.

namespace lend::detail {

/// An open that nobody counts on may be cancelled for its room, once it has lasted so long.
inline constexpr std::chrono::seconds hung_open{5};

/// Times a standing queue: one in which, without a break, someone has had no resource coming.
class Shedder {
public:
    [[nodiscard]] bool is_standing() const noexcept { return since_ != never; }

    /// The queue stands, and has since `time` if not for longer.
    void note_standing(TimePoint time) noexcept { since_ = earlier(since_, time); }
    /// There was a break at `time`.
    void note_break(TimePoint time = never) noexcept { since_ = later(since_, time); }

    /// When a caller who has waited since `came` is refused.
    [[nodiscard]] TimePoint due(Duration shed_after, TimePoint came) const noexcept {
        return later(after(since_, patience(shed_after)), after(came, shed_after));
    }

    /// How long a queue may stand before anyone is refused: ten times `shed_after`.
    [[nodiscard]] static Duration patience(Duration shed_after) noexcept {
        using Tens = std::chrono::duration<std::int64_t, std::ratio<1, 100'000'000>>;
        return Tens(shed_after.to_chrono().count());
    }

private:
    TimePoint since_ = never;
};

/// Times a full pool in which callers wait and no lease ends.
class Stall {
public:
    /// When to look. It is past while nothing is timed.
    [[nodiscard]] TimePoint due() const noexcept { return due_; }
    [[nodiscard]] bool was_reported(TimePoint newest) const noexcept { return newest == reported_; }

    /// The first caller begins to wait.
    void begin(TimePoint now) noexcept { due_ = after(now, patience_ = first_patience); }

    /// Nobody is waiting.
    void end() noexcept {
        patience_ = first_patience;
        due_ = {};
    }

    /// True if it is to be reported now. The `newest` lease began when the last one ended.
    [[nodiscard]] bool has_lasted(TimePoint newest, TimePoint now) noexcept {
        if (due_ == TimePoint()) due_ = after(now, patience_);
        if (now >= due_) due_ = after(newest, patience_);
        if (now < due_) return false;
        patience_ *= 2;  // a queue behind long jobs is likelier than a second stall
        due_ = {};
        reported_ = newest;
        return true;
    }

private:
    static constexpr std::chrono::seconds first_patience{30};

    std::chrono::seconds patience_ = first_patience;
    TimePoint due_{};
    TimePoint reported_ = never;
};

/// Keeps `min_idle` from opening spares that would only be dropped again.
struct Spares {
    /// A spare came to nothing before its first use, and the next may too.
    void pause(TimePoint now) noexcept { none_until = after(now, std::chrono::milliseconds(250)); }

    /// `max_idle` has dropped a resource, so spares must leave room for the leases. After a while
    /// one more is tried, and if that is not dropped either, any number.
    void restrain(const PoolOptions& options, TimePoint now) noexcept {
        const bool evicts = options.idle_timeout != forever;
        const Duration period = evicts ? options.idle_timeout : Duration(std::chrono::minutes(10));
        few_until = after(now, period);
        trial_until = after(few_until, period);
    }

    TimePoint none_until{};
    TimePoint few_until{};
    TimePoint trial_until{};
};

/// When `idle_timeout` drops one of `unused` resources, which has been idle since `idle_since`.
/// The surplus over `min_idle` must have lasted that long too, or it is in steady use.
[[nodiscard, gnu::always_inline]] inline TimePoint eviction(const PoolOptions& options,
                                                            std::ptrdiff_t unused,
                                                            TimePoint surplus_since,
                                                            TimePoint idle_since) noexcept {
    if (unused <= options.min_idle) return never;
    return after(later(surplus_since, idle_since), options.idle_timeout);
}

}  // namespace lend::detail
