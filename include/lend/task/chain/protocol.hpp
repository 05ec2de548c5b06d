#pragma once

#include <concepts>
#include <lend/base/duration.hpp>
#include <stop_token>
#include <utility>

// All that a wait must and may offer. A wrapper that does not pass an optional part on loses it, so
// tests/task/protocol_test.cpp says what each one keeps.

namespace lend::detail {

class Chain;
class Deadline;
class Root;

enum class Step : unsigned char {
    proceed,  // the operation has its result
    enter,    // it pushed a task that must now run
    wait,
    unwind,
};

/// All that a chain can await: a pinned object. `start` finishes now, or calls `Chain::suspend`
/// and wakes the chain later. `finish` gives the result, once a step has said `proceed`.
template <class O>
concept ChainOperation = requires(O& operation, Chain& chain) {
    { operation.start(chain) } noexcept -> std::same_as<Step>;
    operation.finish();
};

/// A movable description of a wait. Awaiting it makes its pinned `Operation`.
template <class D>
concept Description = requires {
    typename D::Value;
    typename D::Operation;
};

// What a description may have too.

/// A description that borrows what it waits on, which the user keeps alive only until the
/// `co_await` begins. `share` gives an owner, for a wait that starts later than that.
template <class D>
concept Borrowing = requires(const D& description) { description.share(); };

/// A description that a plain thread can wait for, until a time or a request to stop.
template <class D>
concept ThreadWaitable = requires(D& description, TimePoint due, const std::stop_token& token) {
    description.wait_until(due, token);
};

/// `try_now` gives its value if that is ready, for a caller who would have to allocate to wait.
template <class D>
concept HasShortcut = requires(D& description) { description.try_now(); };

/// A request that may bring work to its caller's loop. If it `wants_loop`, a plain thread has one
/// for the time of its wait.
template <class R, class Wait>
concept MayWantLoop = requires(const R& request, Wait wait) {
    { request.wants_loop() } -> std::same_as<bool>;
    R::wait_on_own_loop(std::move(wait));
};

/// What it stands for may outlive its task. `keep` gives it something to hold on to until then.
template <class D>
concept MayOutliveItsTask = requires(D& description) { description.keep(nullptr); };

// What an operation may have too. So may the attempt of a `QueueRequest`.

/// It starts even in a cancelled chain.
template <class Operation>
concept Shielded = Operation::shielded;

/// Its result can be taken back: destroying it unfinished loses nothing.
template <class Operation>
concept Revocable = Operation::revocable;

/// It can say whether `finish` will throw, so that `all` need not take a revocable result to see.
template <class Operation>
concept ForetellsThrow = requires(const Operation& operation) { operation.throws(); };

/// `launch_at_home` starts the chain of a caller who has no executor, or answers false.
template <class Operation>
concept FindsHome = requires(Operation& operation, Root& root) { operation.launch_at_home(root); };

/// An operation that can join its queue on any thread, before it has a chain.
template <class Operation>
concept Queued = requires(Operation& operation) { operation.waiter(); };

/// An operation that, once a limit has unwound it, may know a better error than `timed_out`.
template <class Operation>
concept ExplainsTimeout =
    requires(Operation& operation) { operation.explain_timeout().has_value(); };

// What only an attempt may have.

/// It has a limit even if its caller gives none.
template <class A>
concept HasDefaultLimit = requires(const A& attempt) { attempt.default_limit(); };

/// An attempt whose `enter` may leave work for `Waiter::look`, which then runs under its limits.
template <class A>
concept LooksFirst = requires(A& attempt, const Deadline& limit) {
    attempt.note_limit(limit);  // before `enter`, if the wait has one; it stays until then
    { attempt.needs_slow_path() } noexcept -> std::same_as<bool>;
};

}  // namespace lend::detail
