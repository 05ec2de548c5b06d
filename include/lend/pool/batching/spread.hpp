#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lend/base/duration.hpp>
#include <lend/pool/batch_options.hpp>

namespace lend::detail::batching {

/// Over how many leases a batcher spreads its calls, from how long its batches take.
///
/// Few leases make large batches, which saves what each batch costs: a write, a read, a reset. But
/// a server runs one connection's requests in turn, so slow ones need all the leases there are.
class Spread {
public:
    /// A batch that is still running after this long holds no later one back.
    static constexpr std::chrono::milliseconds patience{1};

    /// Even the quickest batches overlap on the `fewest` leases.
    Spread(const BatchOptions& options, std::ptrdiff_t fewest, std::ptrdiff_t capacity) noexcept
        : max_size_(options.max_size),
          max_leases_(options.max_leases),
          fewest_(fewest),
          leases_(fewest) {
        note_capacity(capacity);
    }

    /// How many batches may run or be on their way, while `overdue` ones have outlasted `patience`,
    /// and `others` serve other threads.
    [[nodiscard]] std::ptrdiff_t most_batches(std::ptrdiff_t overdue,
                                              std::ptrdiff_t others) const noexcept {
        return std::min(max_leases_, std::min(leases_ + others, capacity_) + overdue);
    }

    /// How many of the `outstanding` calls one batch takes. Until a batch has been timed, no lease
    /// gets more of them than it would in the pool.
    [[nodiscard]] std::ptrdiff_t share_of(std::ptrdiff_t outstanding) const noexcept {
        const std::ptrdiff_t leases = has_timed_ ? std::min(leases_, capacity_) : capacity_;
        return std::min(max_size_, (outstanding + leases - 1) / leases);
    }

    /// The most leases that the pool could give.
    void note_capacity(std::ptrdiff_t leases) noexcept {
        capacity_ = std::clamp<std::ptrdiff_t>(leases, 1, std::min(max_leases_, widest));
    }

    void note_overdue(std::ptrdiff_t size) noexcept {
        leases_ = std::max(leases_, wanted_for(size, patience));
    }

    /// It widens at once and narrows by steps, since too few leases cost far more than too many.
    void note_batch(std::ptrdiff_t size, Duration took) noexcept {
        const std::ptrdiff_t in_use = std::min(leases_, capacity_);
        leases_ =
            std::max(wanted_for(size, took), in_use - std::max<std::ptrdiff_t>(in_use / 4, 1));
        has_timed_ = true;
    }

private:
    static constexpr std::ptrdiff_t widest = 1 << 20;

    // It wants a lease for each `quick_call` that a call takes, which is about the processor time
    // of a lease that does I/O. So it stays narrow only while it serves more calls than the pool
    // could. A large batch of quick calls is split too, once it keeps its last caller waiting.
    static constexpr std::chrono::nanoseconds quick_call = std::chrono::microseconds(15);
    static constexpr std::chrono::nanoseconds quick_batch = std::chrono::microseconds(500);

    [[nodiscard]] std::ptrdiff_t wanted_for(std::ptrdiff_t size, Duration took) const noexcept {
        const std::chrono::nanoseconds enough = std::min(size * quick_call, quick_batch);
        return static_cast<std::ptrdiff_t>(
            std::clamp<std::int64_t>(took.to_chrono() / enough, fewest_, widest));
    }

    const std::ptrdiff_t max_size_;
    const std::ptrdiff_t max_leases_;
    const std::ptrdiff_t fewest_;
    std::ptrdiff_t leases_;
    std::ptrdiff_t capacity_ = 1;
    bool has_timed_ = false;
};

}  // namespace lend::detail::batching
