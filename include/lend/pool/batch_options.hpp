#pragma once

#include <array>
#include <cstddef>
#include <lend/base/duration.hpp>
#include <string>

namespace lend {

struct BatchOptions {
    std::ptrdiff_t max_size = 256;           // calls in one batch
    std::ptrdiff_t max_leases = unlimited;   // batches at a time
    std::ptrdiff_t max_waiters = unlimited;  // calls that no batch has taken yet
};

/// One consistent snapshot of a `Batcher`.
struct BatchStats {
    /// The inclusive upper bound of each of `sizes`.
    static constexpr std::array<std::ptrdiff_t, 12> size_bounds{1,  2,   4,   8,   16,   32,
                                                                64, 128, 256, 512, 1024, unlimited};

    std::string name{};  // its pool's

    // Now.
    std::ptrdiff_t waiting = 0;  // calls that no batch has taken yet
    std::ptrdiff_t running = 0;  // batches

    // Totals, which never fall.
    std::ptrdiff_t batches = 0;
    std::ptrdiff_t requests = 0;        // in those batches
    std::ptrdiff_t failed_batches = 0;  // the work failed, threw, was cancelled or forgot a call
    std::ptrdiff_t timeouts = 0;        // callers who left at a limit
    std::ptrdiff_t cancelled = 0;       // callers who were cancelled or unwound
    std::ptrdiff_t rejected = 0;        // past `max_waiters`, or for want of a lease

    std::array<std::ptrdiff_t, size_bounds.size()> sizes{};  // batches of each; not cumulative
};

}  // namespace lend
