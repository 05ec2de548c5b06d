#pragma once

#include <cstddef>
#include <lend/base/containers/index_set.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/task/queue/signal.hpp>
#include <lend/workers/elastic/condition.hpp>
#include <memory>

namespace lend::detail {

class Supervisor;

inline constexpr std::ptrdiff_t most_members = 65536;

/// What the members of one pool share with their supervisor.
struct MemberCounts {
    MemberCounts(std::ptrdiff_t its_floor, std::ptrdiff_t max) : floor(its_floor), idle(max) {}

    const std::ptrdiff_t floor;
    const std::shared_ptr<Flag> floor_runs =
        std::make_shared<Flag>();  // for pools that need this one
    Signal changed;

    /// Under the lock.
    void update_floor() const noexcept { floor_runs->set(is_supervised && floor_begun == floor); }

    mutable Lock lock;  // guards all below, and each member's state
    IndexSet idle;
    bool is_supervised = false;
    std::ptrdiff_t floor_begun = 0;  // running members of the floor whose body has been called
    std::ptrdiff_t running = 0;
    std::ptrdiff_t busy = 0;
    std::ptrdiff_t peak_busy = 0;
};

}  // namespace lend::detail
