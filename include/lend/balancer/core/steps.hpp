#pragma once

#include <lend/balancer/core/router.hpp>

// The steps of a `Search`, in the order that a caller takes them.

namespace lend::detail::balance {

[[nodiscard]] inline std::string prefix_of(const Member& member) {
    return "pool \"" + escaped(member.name) + "\": ";
}

LEND_DETAIL_DEFINE bool Search::enter(Chain* chain, const Deadline& limit) noexcept {
    belong_to(chain);
    task = chain;
    deadline = limit;
    const Router::Fate fate = router_.arrive(*this);
    return fate == Router::Fate::sent ? try_member() : fate == Router::Fate::done && conclude();
}

/// Takes a resource that is ready in the member to which it has been sent.
LEND_DETAIL_DEFINE bool Search::try_member() noexcept {
    Acquire& visitor = visitor_.emplace(*member->pool.group, place);
    if (deadline.limits()) visitor.note_limit(deadline);
    // A pool that drains stops unless it knows of the caller, one way or the other.
    if (!was_admitted) member->arrived.fetch_add(1, std::memory_order_relaxed);
    stage_ = Stage::arriving;
    if (!visitor.enter(nullptr, &asked)) return false;
    visitor.grant()->lease.waited = has_waited;
    take_grant();
    note_arrival();
    return true;
}

/// For a caller who is awake, and has been sent. True if it is done; otherwise it is asleep.
LEND_DETAIL_DEFINE bool Search::go_on() noexcept {
    using Fate = Router::Fate;
    if (stage_ >= Stage::served) return true;
    for (;;) {
        if (stage_ == Stage::seeking && is_refused()) return conclude();
        if (stage_ == Stage::seeking && try_member()) return true;
        Departure why = Departure::no_room;
        if (stage_ == Stage::arriving && !finds_no_room()) awaits_wake_ = join_pool();
        while (awaits_wake_) {
            const Router::News news = router_.take_news_or_sleep(*this);
            if (news.fate != Fate::sent) return news.fate == Fate::done && conclude();
            if (news.is_woken) awaits_wake_ = !visitor_->waiter().is_done_after_wake();
            if (!news.must_leave) continue;
            end_visit(Errc::closed);  // which a pool does not count
            why = Departure::moved;
            note_stall(news.stall);
        }

        SharedText text;
        if (stage_ == Stage::visiting) {
            if (visitor_->grant() != nullptr) {
                router_.visit_served(*this);
                take_grant();
                return true;
            }
            const Caller& caller = visitor_->waiter();
            if (caller.refusal() == Errc::timed_out && !caller.details->open_failed)
                return stop(Errc::timed_out), conclude();
            if (why != Departure::moved || caller.refusal() != Errc::closed) {
                why = caller.refusal() == Errc::overloaded ? Departure::busy : Departure::refused;
                text = note_refusal();
            }
        }
        visitor_.reset();
        stage_ = Stage::seeking;
        // Plain hooks may have taken all its time, and then this refusal is its answer.
        const bool is_late =
            why > Departure::moved && (is_past_limit() || is_past_enclosing_limit());
        const Fate fate = router_.depart(*this, why, std::move(text), is_late);
        if (fate != Fate::sent) return fate == Fate::done && conclude();
    }
}

/// The balancer does not hear of leases that a pool's own callers take at once. True if those have
/// taken its room, which the balancer then knows.
LEND_DETAIL_DEFINE bool Search::finds_no_room() noexcept {
    assert(visitor_->needs_slow_path());
    Group& pool = *member->pool.group;
    Caller& caller = visitor_->waiter();
    if (stays_if_full || caller.slot != nullptr || pool.state.is_inherited) return false;
    Locked locked(pool.state.lock);
    if (Vitals::of(pool).room_for(is_urgent()) > 0) return std::move(locked).unlock(), false;
    pool.state.slow.plan(std::move(locked), pool);
    return true;
}

/// Runs any plain hooks. True if its visitor is then asleep.
LEND_DETAIL_DEFINE bool Search::join_pool() noexcept {
    Caller& caller = visitor_->waiter();
    caller.was_admitted = was_admitted;
    caller.count_as_waited(has_waited);
    // Its own timer keeps its limit. The visitor's only stops it from running hook after hook, and
    // must not be early for the grain of the balancer's clock.
    if (task != nullptr) deadline.until(task->deadline());
    const TimePoint now = exact_now(this_threads_loop());
    const auto grain = has_waited > Duration() ? longest_tick : std::chrono::milliseconds(0);
    Deadline limit;
    limit.until(deadline.from(now - has_waited.to_chrono() + grain));
    stage_ = Stage::visiting;
    router_.begin_visit(*this);
    TimePoint unused;
    const bool is_asleep = !caller.look_first(limit) && caller.listen(*this, limit, unused);
    note_arrival();
    return is_asleep;
}

LEND_DETAIL_DEFINE void Search::note_arrival() noexcept {
    if (!was_admitted) return;
    member->arrived.fetch_add(1, std::memory_order_relaxed);
    Group& pool = *member->pool.group;
    pool.state.slow.plan(Locked(pool.state.lock), pool);
}

/// Its visitor is done when this returns, with a grant or without.
LEND_DETAIL_DEFINE void Search::end_visit(Errc why) noexcept {
    if (!std::exchange(awaits_wake_, false)) return;
    visitor_->waiter().interrupt(why);
    router_.await_news(*this);
}

LEND_DETAIL_DEFINE void Search::take_grant() noexcept {
    visitor_->grant()->stamp = stamp;
    stage_ = Stage::served;
}

/// Why its visitor was refused, in its member's name. The pool's observer hears of that too. Null
/// if memory is out.
LEND_DETAIL_DEFINE SharedFault Search::visitor_fault(Errc why) noexcept try {
    const Caller& caller = visitor_->waiter();
    Fault fault;
    try {
        const SharedFault cause = member->pool.state->slow.explain(caller, why);
        if (cause) fault = *cause;
        fault.exception = nullptr;
        fault.text = PoolError<>(why, cause).message();
    } catch (...) {
        fault.exception = std::current_exception();
        fault.text = "could not open a resource: " + text_of(fault.exception);
    }
    fault.kind = why;
    fault.text = prefix_of(*member) + fault.text;
    return std::make_shared<Fault>(std::move(fault));
} catch (const std::bad_alloc&) {
    return nullptr;
}

/// For the text of a timeout, unless it has met worse.
LEND_DETAIL_DEFINE void Search::note_stall(Stall met) noexcept try {
    if (met.step == nullptr || error_) return;
    error_ = std::make_shared<Fault>(
        Fault{Errc::timed_out, prefix_of(*member) + text_of_stall(met.step, met.span)});
    has_only_stalled_ = true;
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the text will say less
}

/// Keeps the error that will say most if no member serves it, and gives this one's text.
LEND_DETAIL_DEFINE SharedText Search::note_refusal() noexcept {
    const SharedFault fault = visitor_fault(visitor_->waiter().refusal());
    if (!fault) return nullptr;
    const auto rank = [](const Fault& each) {
        return each.exception                  ? 0
               : each.kind == Errc::closed     ? 1
               : each.kind == Errc::overloaded ? 3
                                               : 2;
    };
    if (!error_ || std::exchange(has_only_stalled_, false) || rank(*fault) > rank(*error_))
        error_ = fault;
    // A copy, since the failure's destructor is the user's, and this text ends under a lock.
    try {
        return std::make_shared<const std::string>(fault->text.substr(prefix_of(*member).size()));
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

/// For one who has been refused, or has nowhere left to go. It may have a grant after all. If not,
/// a member counts any refusal, and its visitor keeps the details. Gives true.
LEND_DETAIL_DEFINE bool Search::conclude() noexcept {
    const Errc why = interrupted;
    end_visit(why);
    if (stage_ == Stage::visiting && visitor_->grant() != nullptr) {
        router_.visit_served(*this);
        return take_grant(), true;
    }
    if (stamp.watcher != nullptr) router_.withdraw(*this, stage_ == Stage::visiting);
    if (why != Errc{} && stage_ == Stage::seeking && member && !member->pool.state->is_inherited)
        visitor_.emplace(*member->pool.group, place).refuse(why, &asked);
    stage_ = Stage::unserved;
    answer_ = why;
    if (!visitor_) return true;
    Refusal& seen = *visitor_->waiter().details;
    seen.counts.waiting += lobby_size;
    seen.hit_enclosing_limit = hit_enclosing_limit;  // its observer hears even if nobody asks why
    if (!seen.open_failed)
        seen.limit = hit_enclosing_limit || limit() == forever ? refused_after : limit();
    return true;
}

/// The limit that has cancelled it is that of a `with`, whose caller is told that it timed out.
LEND_DETAIL_DEFINE void Search::count_as_timeout() noexcept {
    answer_ = Errc::timed_out;
    if (!visitor_) return;
    Group& pool = *member->pool.group;
    const Guard guard(pool.state.lock);
    pool.totals.refused(Errc::timed_out);
    visitor_->waiter().details->carries_fault |= pool.state.options.retry_opens;
}

LEND_DETAIL_DEFINE SharedFault Search::final_fault() {
    if (answer_ == Errc{}) return error_;
    if (visitor_) visitor_->waiter().details->hit_enclosing_limit = false;
    if (answer_ == Errc::open_failed) return nullptr;  // memory is out
    const SharedFault last = visitor_ ? visitor_fault(answer_) : nullptr;
    const bool has_no_pool = answer_ == Errc::unavailable;
    Fault fault = last ? *last
                       : Fault{answer_, has_no_pool ? "unavailable: the balancer has no pool"
                                                    : make_error_code(answer_).message()};
    if (error_ && answer_ == Errc::timed_out) fault.text += "; " + error_->text;
    return std::make_shared<Fault>(std::move(fault));
}

LEND_DETAIL_DEFINE void Search::stop(Errc why) noexcept { router_.interrupt(*this, why); }
LEND_DETAIL_DEFINE void Search::visitor_woken() noexcept { router_.visitor_woken(*this); }

LEND_DETAIL_DEFINE void Search::look_in(bool has_slept) noexcept {
    if (awaits_wake_) visitor_->waiter().stir(has_slept);
    router_.tend(nullptr);
}

}  // namespace lend::detail::balance
