#pragma once

#include <lend/balancer/core/seeker.hpp>
#include <lend/pool/core/acquire.hpp>
#include <optional>
#include <string>
#include <vector>

// The balancer's seam: all that its typed front needs. definitions.hpp and steps.hpp have the rest.

namespace lend::detail::balance {

class Router;

/// What keeps a balancer's members. The last one lets go of them.
using RouterShare = std::shared_ptr<Router>;

struct MemberReport {
    Stats stats;
    int tier;
    int weight;
    std::ptrdiff_t times_set_aside;
    std::optional<Duration> set_aside_for{};
    std::string reason{};
};

[[nodiscard]] RouterShare start_router();
/// Throws `std::invalid_argument` if the pool has no name, or that of a member.
void add_member(Router& router, PoolShare pool, int tier, int weight, SlotHook test);
[[nodiscard]] bool remove_member(Router& router, std::string_view name) noexcept;
/// In the order that they were added.
[[nodiscard]] std::vector<MemberReport> report_on_members(Router& router);
[[nodiscard]] Duration acquire_timeout_of(const Router& router) noexcept;
/// The sum of the maximums of the members that callers go to now.
[[nodiscard]] std::ptrdiff_t slots_in_use(Router& router) noexcept;
/// The warm path. Null if the caller needs a `Search`.
[[nodiscard]] Slot* try_lend(Router& router, const AcquireOptions& asked, Place place) noexcept;
[[nodiscard]] Lock& lock_of(Router& router) noexcept;
/// A balancer's callers have no home but that of its first member.
[[nodiscard]] bool launch_at_home_of(const RouterShare& router, Root& root, HomeVisit visit);

/// One caller's way to a lease, once the warm path has failed it. All but `interrupt` is for the
/// caller's own thread, so that is where a member's plain hooks run.
class Search final : Desk, Work, Seeker {
public:
    /// `router` must outlive it.
    Search(Router& router, const AcquireOptions& its_options, Place its_place,
           const State* its_avoided) noexcept
        : Seeker(lock_of(router), *this, its_options, its_place, its_avoided), router_(router) {}
    ~Search() {
        if (stage_ < Stage::served) conclude();  // it was dropped as it was woken
    }

    [[nodiscard]] bool enter(Chain* chain, const Deadline& limit) noexcept;
    [[nodiscard]] bool needs_slow_path() const noexcept { return stage_ == Stage::arriving; }
    [[nodiscard]] Waiter& waiter() noexcept { return *this; }
    void refuse(Errc why) noexcept { stop(why), conclude(); }
    [[nodiscard]] bool throws() const noexcept {
        return stage_ == Stage::unserved && answer_ == Errc{} && error_ && error_->exception;
    }

    template <class Resource, class Failure>
    [[nodiscard]] Result<Lease<Resource>, PoolError<Failure>> finish_as() {
        if (stage_ != Stage::served) return fail(failure<Failure>());
        return visitor_->take_lease<Resource>(*visitor_->grant(), &asked);
    }

    template <class Failure>
    [[nodiscard]] std::optional<PoolError<Failure>> explain_timeout_as() {
        if (stage_ != Stage::unserved || answer_ == Errc{} || !hit_enclosing_limit)
            return std::nullopt;
        count_as_timeout();
        return failure<Failure>();
    }

private:
    enum class Stage : unsigned char {
        seeking,   // it has no visitor
        arriving,  // its visitor has found nothing ready, and has yet to join the pool's queue
        visiting,
        served,  // its visitor has a grant
        unserved,
    };

    template <class Failure>
    [[nodiscard]] PoolError<Failure> failure() {
        if (answer_ == Errc::cancelled) return Errc::cancelled;
        const SharedFault fault = final_fault();
        if (!fault) throw std::bad_alloc();
        if (fault->exception) std::rethrow_exception(fault->exception);
        return {fault->kind, fault};
    }

    [[nodiscard, gnu::hot]] bool go_on() noexcept;
    [[nodiscard]] bool try_member() noexcept;
    [[nodiscard]] bool finds_no_room() noexcept;
    [[nodiscard]] bool join_pool() noexcept;
    void note_stall(Stall met) noexcept;
    void end_visit(Errc why) noexcept;
    void note_arrival() noexcept;
    void take_grant() noexcept;
    [[nodiscard]] SharedFault visitor_fault(Errc why) noexcept;
    [[nodiscard]] SharedText note_refusal() noexcept;
    bool conclude() noexcept;
    void count_as_timeout() noexcept;
    [[nodiscard]] SharedFault final_fault();
    void stop(Errc why) noexcept;
    void look_in(bool has_slept) noexcept;
    void visitor_woken() noexcept;

    using Caller::interrupt;
    // Unless these are cold, GCC guesses that any `Desk` is this, and compiles it all into each
    // file.
    [[gnu::cold]] bool advance(Caller&) noexcept override { return go_on(); }
    [[gnu::cold]] void interrupt(Caller&, Errc why) noexcept override { stop(why); }
    [[gnu::cold]] SharedFault explain(const Caller&, Errc) const override { return error_; }
    [[gnu::cold]] void look_in_on(Caller&, bool has_slept) noexcept override { look_in(has_slept); }
    [[gnu::cold]] void run() noexcept override { visitor_woken(); }

    Router& router_;
    std::optional<Acquire> visitor_;
    SharedFault error_;  // the most telling that a member has given
    Errc answer_{};      // the refusal that has ended it, if one has
    Stage stage_ = Stage::seeking;
    bool has_only_stalled_ = false;  // `error_` is no refusal
    bool awaits_wake_ = false;       // of its visitor
};

}  // namespace lend::detail::balance
