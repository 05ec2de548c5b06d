#pragma once

#include <cstdint>
#include <lend/task/queue/wait_queue.hpp>

// How a pool keeps a `Balancer` informed.

namespace lend::detail {

struct Group;
struct Slot;
struct Tenant;

/// Whom an `Order` counts a lease against.
struct Holder {
    Tenant* tenant = nullptr;  // unless that is 0
    bool is_urgent = false;    // its holder has a priority above 0, in a pool with `reserved`
};

/// Hears of every change to a pool but one: a lease that begins on the fast path.
class Watcher {
public:
    enum class Answer : unsigned char {
        goes_on,
        sends_callers,  // who came before any drain began, so the pool must not stop yet
        has_finished,
    };

    /// Under the pool's lock. `ended` is null, or a slot whose lease has just ended.
    [[nodiscard]] virtual Answer look_at(const Group& group, Slot* ended,
                                         Wakes& wakes) noexcept = 0;

    /// Under the pool's lock. Of the callers who wait with the watcher, those that this pool
    /// counts.
    [[nodiscard]] virtual std::ptrdiff_t waiting() const noexcept = 0;

protected:
    ~Watcher() = default;
};

/// What a watcher notes on a lease that it has arranged. It is the holder's to write.
struct Stamp {
    enum class Ending : unsigned char { well, failed, says_nothing };

    Watcher* watcher = nullptr;  // null on any other lease
    Ending ending = Ending::well;
    bool was_trial = false;  // of a pool that the watcher doubts
    Holder holder{};
    std::uint64_t number = 0;        // of the watcher's leases
    TimePoint excused_from = never;  // its limit, if its caller had waited most of that away
    TimePoint began = never;         // if the lease is timed
};

}  // namespace lend::detail
