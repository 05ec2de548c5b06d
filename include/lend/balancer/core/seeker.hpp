#pragma once

#include <lend/pool/core/caller.hpp>
#include <lend/task/loop/time_base.hpp>
#include <memory>

namespace lend::detail::balance {

struct Member;

/// A base, so that they are there before the `Caller` that points to them.
struct SeekerOptions {
    const AcquireOptions asked;
};

/// A caller as its balancer sees it. The balancer's lock guards it while it waits.
///
/// It waits in the lobby, or is *sent* to a member that has room. If no resource is ready there it
/// *visits*: a second `Caller` waits in that pool for it, while this one sleeps.
struct Seeker : SeekerOptions, Caller, Link<Member>, Link<Seeker> {
    /// When the balancer next looks at a visit.
    struct Look : detail::Deadlined {
        Seeker* seeker;
        std::ptrdiff_t progress;  // its member's, at the last look
        TimePoint since;          // when that was
    };

    struct Stall {
        const char* step = nullptr;  // null if there was none
        Duration span{};
    };

    Seeker(Lock& lock, Desk& desk, const AcquireOptions& its_options, Place its_place,
           const State* its_avoided) noexcept
        : SeekerOptions{its_options},
          Caller(lock, desk, nullptr, nullptr, its_place, Where::outside, &asked),
          avoided(its_avoided) {}

    [[nodiscard]] bool is_urgent() const noexcept { return asked.priority > 0; }

    /// A refusal only wakes it, since it has to leave any pool before it is done.
    [[nodiscard]] bool is_refused() const noexcept { return interrupted != Errc{}; }

    /// On its own thread, once it has to wait.
    void note_due(const TimeBase& clock) noexcept {
        if (task != nullptr) deadline.until(task->deadline());
        const TimePoint came = clock.at_home(since);
        due = after(since, left(came, deadline.from(came)));
    }

    const State* const avoided;  // a pool in which its work has failed
    const Chain* task = nullptr;
    Deadline deadline;      // all its limits, once it has to wait
    TimePoint due = never;  // the earliest of them

    std::shared_ptr<Member> member;  // where it is sent, or who counts its refusal
    Stamp stamp;                     // for its lease; it has a watcher while the caller is sent
    Duration has_waited{};           // when it was last sent
    Look next_look;
    std::uint64_t troubles_before = 0;  // the balancer's count when it came
    std::ptrdiff_t lobby_size = 0;      // when it was refused
    Duration refused_after{};
    int refusals = 0;  // by members
    int stalls = 0;
    Stall stall;  // for which it must leave
    bool stays_if_full =
        false;                 // it joins the queue of its pool, though others have taken the room
    bool is_on_trial = false;  // its member is set aside, or will be until this lease ends
    bool is_visiting = false;
    bool went_to_sleep = false;  // in this visit
    bool has_news = false;       // its visitor has been woken
    bool must_leave = false;
    bool hit_enclosing_limit = false;
};

}  // namespace lend::detail::balance
