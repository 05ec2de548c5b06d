#pragma once

#include <atomic>
#include <lend/balancer/core/failures.hpp>
#include <lend/balancer/core/pace.hpp>
#include <lend/balancer/core/seeker.hpp>
#include <lend/pool/core/state.hpp>
#include <memory>
#include <string>

namespace lend::detail::balance {

class Referee;
class Roster;
class Rotation;
class Router;
struct OnlyReserve;

/// A pool's own account of itself, which takes constant time.
struct Vitals {
    /// Under the pool's lock. Nothing is room that must wait for a reset, a close or another open.
    [[nodiscard, gnu::always_inline]] static Vitals of(const Group& group) noexcept {
        const State& state = group.state;
        const bool is_closed = state.stopped || state.is_draining;
        const std::ptrdiff_t to_open =
            std::min({state.maximum - group.slots.all(),
                      excess(state.options.max_opening, group.live_opens()), any_number});
        const std::ptrdiff_t usable = group.unused() + group.slots.opening() + to_open;
        const std::ptrdiff_t allowance = group.allowance();
        const std::ptrdiff_t callers = group.callers();
        const std::ptrdiff_t before_urgent =
            callers - group.queue.waiting() + group.order.urgent_waiters();
        // A closed pool has an answer for everyone.
        return {.room = is_closed ? any_number : std::min(usable, allowance) - callers,
                .urgent_room = is_closed ? any_number : usable - before_urgent,
                .maximum = state.maximum,
                .callers = callers,
                .proofs = group.proofs,
                .ended_leases = group.totals.ended_leases(),
                .is_full = group.leases.size() >= state.maximum || allowance <= 0,
                .is_closed = is_closed,
                .slow_step = group.slots.opening() > 0     ? "an open"
                             : group.slots.servicing() > 0 ? "a hook"
                                                           : "a retried open",
                .fails_fast = group.breaker.failed_uses() > 0 &&
                              group.breaker.is_tripped(state.options.fail_fast_after)};
    }

    [[nodiscard]] std::ptrdiff_t room_for(bool is_urgent) const noexcept {
        return is_urgent ? urgent_room : room;
    }

    void take_room(std::ptrdiff_t count) noexcept {
        room -= count;
        urgent_room -= count;
    }

    static constexpr std::ptrdiff_t any_number = unlimited / 2;  // so that counting cannot overflow

    std::ptrdiff_t room = 0;  // for callers who need not wait for a lease to end
    std::ptrdiff_t urgent_room = 0;
    std::ptrdiff_t maximum = 0;
    std::ptrdiff_t callers = 0;
    std::ptrdiff_t proofs = 0;
    std::ptrdiff_t ended_leases = 0;
    bool is_full = false;  // of leases
    bool is_closed = false;
    const char* slow_step = "";  // what a caller would be waiting for
    bool fails_fast = false;     // for its failed leases
};

[[nodiscard]] inline std::string text_of_stall(const char* slow_step, Duration span) {
    return slow_step + (" has stalled for " + text_of(span));
}

/// Callers go to members of the best standing that any has, and of those, to the lowest tier.
enum class Standing : unsigned char {
    healthy,
    doubted,      // it fails some leases or has fallen silent, but is better than a long wait
    unfit,        // it fails its test
    failing,      // it fails most leases
    unreachable,  // it lends nothing
};

using Rank = std::pair<Standing, int>;  // and tier; the lower is better

/// One pool in one balancer. The balancer's lock guards all that may change.
///
/// The pool keeps it while any of its leases is out. The roster and the callers *hold* it, which
/// also keeps the pool running.
struct Member : Watcher, Link<Roster>, Link<Rotation>, Link<OnlyReserve>, Link<Referee>, Deadlined {
    enum class Verdict : unsigned char {
        passed,   // or it has no test
        awaited,  // the first, by callers who have no other member to go to yet
        pending,
        failed,
    };
    /// What keeps it from lending.
    enum class Trouble : unsigned char { none, refusal, stall };
    /// The worst of some leases. A failure is excused if its caller came with too little time left.
    enum class Failures : unsigned char { none, excused, real };

    Member(std::shared_ptr<Router> its_router, PoolShare its_pool, int its_tier, int its_weight,
           SlotHook its_test)
        : router(std::move(its_router)),
          name(its_pool.state->name),
          tier(its_tier),
          weight(its_weight),
          pool(std::move(its_pool)),
          test(std::move(its_test)) {}

    [[nodiscard]] bool is_benched() const noexcept {
        return credit == 0 || (credit != unlimited && vitals.room <= 0);
    }

    /// Healthy, and not on trial.
    [[nodiscard]] bool is_in_good_standing() const noexcept {
        return credit == unlimited && trouble == Trouble::none && verdict < Verdict::pending &&
               !vitals.is_closed;
    }

    [[nodiscard]] Standing standing() const noexcept {
        if (trouble != Trouble::none || vitals.is_closed) return Standing::unreachable;
        const bool is_hopeless =
            has_failed_a_run || vitals.fails_fast || (record.is_suspect() && record.rate() >= 0.5);
        if (is_benched() && is_hopeless) return Standing::failing;
        if (verdict >= Verdict::pending) return Standing::unfit;
        return is_benched() ? Standing::doubted : Standing::healthy;
    }

    [[nodiscard]] bool has_room(bool is_urgent) const noexcept {
        return vitals.room_for(is_urgent) > 0 && (verdict != Verdict::awaited || vitals.is_closed);
    }

    /// Callers who have been sent, and whom the pool does not know of yet.
    [[nodiscard]] std::ptrdiff_t on_their_way() const noexcept {
        return sent - arrived.load(std::memory_order_relaxed);
    }

    /// It grows whenever the pool shows that it can lend.
    [[nodiscard]] std::ptrdiff_t progress() const noexcept { return vitals.proofs + visits_served; }

    const std::shared_ptr<Router> router;
    const std::string name;
    const int tier;
    const int weight;
    PoolShare pool;  // these two end with the last hold
    SlotHook test;
    std::atomic<std::ptrdiff_t> arrived{0};  // of those who were sent; it needs no lock

    // `Router` writes these.
    Vitals vitals;            // less the room of those who are on their way
    std::ptrdiff_t sent = 0;  // callers, ever
    std::ptrdiff_t out = 0;   // callers and leases, now
    std::ptrdiff_t visits_served = 0;
    List<Seeker, Member> visitors;
    Duration usual_open{};
    bool has_moved = false;  // a lease has ended since a caller was last sent to its queue

    // `Roster` and `Rotation` write these.
    std::shared_ptr<Member> hold;  // null once it is removed
    Rotation* rotation = nullptr;  // likewise
    std::ptrdiff_t max_waiters = unlimited;
    Duration acquire_timeout = forever;
    Duration shed_after = forever;
    std::ptrdiff_t times_set_aside = 0;
    TimePoint set_aside_at = never;
    struct Turn {
        double stride = 1;  // the length of each of its rounds
        double round = 0;   // when its next begins
        double phase = 0;   // how far into that its turn comes
        double at = 0;
        std::size_t seat = 0;
        bool has_room = false;
        bool has_only_reserve = false;
    } turn;

    // `Referee` writes these.
    Pace pace;
    FailureRecord record;
    std::ptrdiff_t credit = unlimited;  // how many more callers it may have, while it is on trial
    std::uint64_t benched_after = 0;    // the number of the last lease before that
    std::ptrdiff_t unanswered = 0;      // leases that have begun since one last ended well
    TimePoint silent_since{};           // when the second of those began
    TimePoint next_timing{};

    // It is benched for one of these, unless for its record. Any lease that ends well clears them.
    bool is_silent = false;
    bool has_failed_a_run = false;

    bool has_passed_a_trial = false;
    Failures since_answer = Failures::none;

    // `Reviews` writes these.
    Trouble trouble = Trouble::none;
    Verdict verdict = Verdict::passed;
    SharedText refusal;                // the last, if that is its trouble
    SharedText finding;                // why its test failed, unless that just gave false
    std::uint64_t trouble_number = 0;  // of its last refusal, among all members'
    TimePoint refused_at{};
    TimePoint reached_at{};
    TimePoint stalled_since{};
    const char* stalled_step = "";
    std::ptrdiff_t stalled_progress = -1;
    Duration pause{};
    TimePoint probe_at = never;
    TimePoint test_at = never;
    TimePoint turn_by = never;
    bool is_being_tested = false;

protected:
    ~Member() = default;
};

}  // namespace lend::detail::balance
