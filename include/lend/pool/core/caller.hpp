#pragma once

#include <atomic>
#include <lend/pool/core/slow_path.hpp>
#include <lend/pool/options.hpp>
#include <lend/task/queue/waiter.hpp>
#include <optional>

namespace lend::detail {

/// What a pool or a group held at some moment, for an error or a description.
struct Counts {
    std::ptrdiff_t maximum = 0;
    std::ptrdiff_t lent = 0;
    std::ptrdiff_t opening = 0;
    std::ptrdiff_t servicing = 0;
    std::ptrdiff_t waiting = 0;
    std::optional<Place> oldest_lease{};
    const char* remark = nullptr;
    std::ptrdiff_t failed_leases = 0;  // since one was last given back
};

/// "8 of 8 lent, 23 waiting".
[[nodiscard]] inline std::string text_of(const Counts& counts) {
    std::string text =
        std::to_string(counts.lent) + " of " + std::to_string(counts.maximum) + " lent, ";
    if (counts.opening > 0) text += std::to_string(counts.opening) + " opening, ";
    if (counts.servicing > 0)
        text += std::to_string(counts.servicing) + " being checked, reset or closed, ";
    return text + std::to_string(counts.waiting) + " waiting";
}

struct Lane;

/// One who waits for a resource, or for the pool to be ready or drained. The pool's lock guards it
/// until it is done.
///
/// Its `sequence` is its place in the queue: the section that it stands in, and then its ticket.
/// The place says who runs a plain hook and who is covered. `Order` says who is served.
class Caller : public Waiter, public Sequenced, public Link<Lane> {
public:
    enum class Goal : unsigned char { resource, ready, drained, served_and_drained };
    /// One who is `arriving` has been left to the slow path, which has yet to see it.
    enum class Where : unsigned char { outside, arriving, queued, in_hook };

    /// What a caller keeps when it ends with no resource.
    struct Refusal {
        std::shared_ptr<State> state;      // until now the handles kept it alive, or the grant did
        SharedFault fault{};               // of the group's last open
        bool open_failed = false;          // that failure is this caller's answer
        bool carries_fault = false;        // its error gives that failure
        std::optional<Duration> limit{};   // the one that it has met, unless that was its own
        bool hit_enclosing_limit = false;  // it is unwound by a limit around its task
        Counts counts{};
    };

    static constexpr std::ptrdiff_t permits = 1;
    /// The parts of the queue, front first. Open resources so go to those in front of `fresh`.
    enum class Section : unsigned char { urgent, unranked, ranked, fresh };
    static constexpr int ticket_bits = 60;
    /// A ticket is the `sequence` of an unranked caller. Those up to `first_ticket` are for callers
    /// whom `reusable` has sent back, and who so go before all others.
    static constexpr std::uint64_t lowest_ticket = std::uint64_t{1} << ticket_bits;
    static constexpr std::uint64_t first_ticket = lowest_ticket + lowest_ticket / 2;

    [[gnu::always_inline]] Caller(Lock& lock, Desk& desk, Chain* chain, Group* its_group,
                                  Place its_place, Where start,
                                  const AcquireOptions* asked = nullptr) noexcept
        : Waiter(lock, chain),
          group(its_group),
          place(its_place),
          options(asked),
          where(start),
          desk_(desk) {}

    [[nodiscard]] bool wants_fresh() const noexcept { return options != nullptr && options->fresh; }
    [[nodiscard]] std::uint64_t tag() const noexcept {
        return options != nullptr ? options->tag : 0;
    }
    /// For its own thread, once it has timed out.
    [[nodiscard]] Duration limit_met() const noexcept { return details->limit.value_or(limit()); }
    [[nodiscard]] int priority() const noexcept {
        return options != nullptr ? options->priority : 0;
    }
    [[nodiscard]] bool is_ranked() const noexcept {
        return options != nullptr && detail::is_ranked(*options);
    }

    /// Lower for one who came earlier.
    [[nodiscard]] std::uint64_t ticket() const noexcept {
        return lowest_ticket + sequence % lowest_ticket;
    }

    void take_ticket(std::uint64_t number) noexcept {
        const Section section = wants_fresh()    ? Section::fresh
                                : priority() > 0 ? Section::urgent
                                : is_ranked()    ? Section::ranked
                                                 : Section::unranked;
        sequence = static_cast<std::uint64_t>(section) << ticket_bits | number % lowest_ticket;
    }

    void interrupt(Errc why) noexcept final { desk_.interrupt(*this, why); }
    [[nodiscard]] bool look() noexcept final { return desk_.advance(*this); }
    [[nodiscard]] Duration nap() const noexcept final { return std::chrono::seconds(1); }
    void stir(bool has_slept) noexcept final { desk_.look_in_on(*this, has_slept); }

    /// For a caller that was refused. Throws what its open threw.
    template <class Failure>
    [[nodiscard]] PoolError<Failure> error() const {
        return {refusal(), desk_.explain(*this, refusal())};
    }

    /// Whether `error` will throw. An open that failed with no fault ran out of memory.
    [[nodiscard]] bool throws() const noexcept {
        if (refusal() != Errc::open_failed) return false;
        return !details->open_failed || details->fault->exception;
    }

    /// On its own thread, between two hooks: whether a limit or a token says to run no more.
    [[nodiscard]] bool must_give_up() noexcept {
        return interrupted != Errc{} || is_past_limit() || is_past_enclosing_limit();
    }

    Group* const group;  // null if it waits on no single group
    const Place place;
    const AcquireOptions* const options;  // null if it gave none
    TimePoint since{};
    Slot* slot = nullptr;  // its grant; while it is arriving, one that `reusable` has refused
    Lane* lane;            // while it is queued, if it is ranked
    Slot* hook_slot;       // while it is in a hook
    std::atomic<Errc> interrupted{};  // while it was arriving or in a hook
    Where where;
    Goal goal = Goal::resource;
    bool notified = false;      // still queued, but woken to run a plain hook
    bool had_time = true;       // no limit around its task had passed when it came
    bool was_admitted = false;  // by a balancer, before any drain began
    std::optional<Refusal> details;

private:
    Desk& desk_;
};

}  // namespace lend::detail
