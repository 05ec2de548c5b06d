#pragma once

#include <atomic>
#include <cassert>
#include <concepts>
#include <coroutine>
#include <lend/base/containers/list.hpp>
#include <lend/task/chain/protocol.hpp>
#include <lend/task/chain/tree.hpp>
#include <lend/task/loop/loop.hpp>
#include <utility>

// A chain is a stack of tasks that await one another directly. It is their trampoline, so the
// machine's stack stays flat, and their one unit of cancellation.
//
// Cancelling only marks the chain and asks its wait to hurry. The wait wakes the chain as usual,
// once nothing uses the frames any more, and then says whether to proceed or to unwind.

namespace lend::detail {

class Cancellation;

/// What a suspended chain waits for. It wakes the chain exactly once.
class Wait {
public:
    /// End soon. The wake may be on its way already.
    virtual void cancel(Cancellation& cancellation) noexcept = 0;
    [[nodiscard]] virtual Step woken(Chain& chain) noexcept = 0;

protected:
    ~Wait() = default;
};

/// A limit that has yet to read the clock.
class DeferredLimit {
public:
    /// Gives the chain's deadline.
    [[nodiscard]] virtual TimePoint resolve() noexcept = 0;

protected:
    ~DeferredLimit() = default;
};

/// A task's place in a chain. It owns the coroutine.
struct Frame {
    std::coroutine_handle<> coroutine;  // null in a `Routine`
    Frame* caller;                      // null only below the first task
};

/// A task that is written by hand, for a hot path on which a coroutine would cost too much. Like
/// one, it waits with `Chain::await` and ends with `Chain::pop`. Its operation owns it.
class Routine : public Frame {
public:
    /// Goes on until it waits or ends.
    virtual void resume(Chain& chain) noexcept = 0;

protected:
    Routine() noexcept : Frame{} {}
    ~Routine() = default;
};

/// Members are for the chain's own loop unless they say otherwise.
class Chain : public Work, Pinned {
public:
    [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
    [[nodiscard]] bool cancelled() const noexcept { return allowance_ == 0; }

    /// When the earliest enclosing `within` or `until` cancels it. Any thread, once it has begun.
    [[nodiscard, gnu::always_inline]] TimePoint deadline() const noexcept {
        const TimePoint due = deadline_.load(std::memory_order_relaxed);
        return due != unresolved ? due : resolve_deadline();
    }

    /// Before it begins. `limit` is asked when the deadline is first needed, and by the time that
    /// the chain first waits. To other threads there is none until then.
    void defer_deadline(DeferredLimit& limit) noexcept {
        deadline_.store(unresolved, std::memory_order_relaxed);
        deferred_limit_ = &limit;
    }

    /// Null unless an owner must see the chain end.
    [[nodiscard]] Tree* tree() const noexcept { return tree_; }

    /// Before it begins. A deadline that is deferred stays so.
    void set_context(Tree* tree, TimePoint deadline) noexcept {
        tree_ = tree;
        if (deferred_limit_ == nullptr)
            deadline_.store(later(deadline, TimePoint()), std::memory_order_relaxed);
        if (tree != nullptr) needs_care_ = true;
    }

    /// Counts a wait on another library's awaitable, with 1 when it begins and -1 when it ends.
    void count_foreign_wait(std::ptrdiff_t change) noexcept {
        loop_->awaited_outside += change;
        if (tree_ != nullptr) tree_->foreign_waits += change;
    }

    /// Null unless it, or a child that has ended, may have done what unwinding cannot undo. Then
    /// this is a word for the latest such thing, such as "commit".
    [[nodiscard]] const char* effect() const noexcept { return effect_; }

    void note_effect(const char* effect) noexcept {
        if (effect != nullptr) effect_ = effect;
    }

    /// So that the effect of what follows can be told from the earlier one, which this gives.
    [[nodiscard]] const char* take_effect() noexcept { return std::exchange(effect_, nullptr); }

    void cancel() noexcept;
    /// Cancels, and drops even a finished result: whoever wanted it is gone.
    void abandon() noexcept;

    /// Moves its deadline to the past, so that what it unwinds takes that for a limit's doing.
    void run_out_of_time() noexcept { deadline_.store(TimePoint(), std::memory_order_relaxed); }

    /// Starting does this too. Doing it earlier lets other threads cancel from the first moment.
    void bind(Loop& loop) noexcept {
        if (loop_ != &loop) loop_ = &loop;
    }

    /// Any thread. Begins the chain in its turn.
    void start_on(Loop& loop) noexcept {
        assert(wait_ == nullptr && !has_frames());
        bind(loop);
        plan_ = Plan::begin;
        wake();
    }

    /// Begins the chain at once if the stack allows, on the budget of `parent`.
    void start_under(Chain& parent) noexcept {
        start_now(parent.loop());
        if (parent.budget_ > 0) parent.budget_ -= full_budget - budget_;
    }

    /// The chain must outlive the call.
    [[gnu::noinline]] void start_now(Loop& loop) noexcept {
        if (loop.nesting >= deepest) return start_on(loop);
        bind(loop);
        plan_ = Plan::begin;
        ++loop.nesting;
        run();
        --loop.nesting;
    }

    /// Any thread.
    [[gnu::always_inline]] void wake() noexcept { loop_->post(*this); }

    Step suspend(Wait& wait) noexcept {
        assert(is_on_its_loop() && wait_ == nullptr);
        wait_ = &wait;
        return Step::wait;
    }

    /// Undoes `suspend` for a wait that ended before anything woke the chain.
    void stay_awake() noexcept {
        assert(wait_ != nullptr);
        wait_ = nullptr;
    }

    /// On its own loop: wakes it from a wait that has nothing left to do, and whose result can be
    /// taken back.
    [[gnu::always_inline]] void proceed_soon() noexcept {
        stay_awake();
        static_cast<void>(yield(true));
    }

    /// Goes to the back of the ready queue. A `revocable` step is unwound if cancelled meanwhile.
    Step yield(bool revocable) noexcept {
        assert(wait_ == nullptr);
        plan_ = revocable ? Plan::proceed_unless_cancelled : Plan::proceed;
        loop_->post_here(*this);
        return Step::wait;
    }

    /// Starts `operation` for the top task, which goes on at once if this answers true.
    template <ChainOperation Operation>
    [[nodiscard, gnu::always_inline]] bool await(Operation& operation) noexcept {
        // A cancelled chain has no budget, so this one test covers both.
        const bool spent = --budget_ < 0;
        if (spent && cancelled() && !Shielded<Operation>) [[unlikely]] {
            next_ = Step::unwind;
            return false;
        }
        Step step = operation.start(*this);
        if (step <= Step::enter && spent) [[unlikely]] {
            step = yield(step == Step::enter || Revocable<Operation>);
        }
        assert(step == Step::wait || wait_ == nullptr);
        if (step == Step::proceed) return true;
        next_ = step;
        return false;
    }

    Step push(Frame& frame) noexcept {
        frame.caller = std::exchange(top_, &frame);
        return Step::enter;
    }

    /// Pushes a routine and runs it at once.
    template <std::derived_from<Routine> R>
    [[gnu::always_inline]] Step begin_routine(R& routine) noexcept {
        push(routine);
        routine.resume(*this);
        return next_;
    }

    void pop() noexcept {
        assert(has_frames());
        top_ = top_->caller;
        next_ = Step::proceed;
    }

    [[nodiscard]] bool is_abandoned() const noexcept final { return abandoned_; }
    [[nodiscard]] const void* owner() const noexcept final {
        return tree_ != nullptr ? tree_->owner : nullptr;
    }

    [[gnu::always_inline]] void run() noexcept final {
        assert(is_on_its_loop());
        budget_ = allowance_;
        Step step = Step::proceed;
        if (wait_ != nullptr) {
            step = std::exchange(wait_, nullptr)->woken(*this);
        } else if (plan_ == Plan::begin) [[unlikely]] {
            step = begin();
        } else if (cancelled() && plan_ != Plan::proceed) [[unlikely]] {
            step = Step::unwind;
        }
        if (needs_care_) [[unlikely]] {
            return go_on_with_care(step);
        }
        go_on(step);
    }

protected:
    Chain() noexcept : Work(true) {}
    ~Chain() = default;

    void forget_cancellation() noexcept { allowance_ = full_budget; }

    /// Starts the chain's first operation.
    [[nodiscard]] virtual Step begin() noexcept = 0;
    /// False keeps the frames for now; the chain unwinds when it is next woken.
    [[nodiscard]] virtual bool may_unwind() noexcept { return true; }
    /// No frame is left. The chain may be destroyed in here.
    virtual void ended(bool finished) noexcept = 0;

private:
    friend Cancellation;

    enum class Plan : unsigned char { begin, proceed, proceed_unless_cancelled };

    static constexpr int full_budget = 128;  // immediate completions in a row before a yield
    static constexpr int deepest = 16;
    static constexpr TimePoint unresolved = TimePoint::min();  // no deadline is below zero

    [[gnu::noinline]] TimePoint resolve_deadline() const noexcept {
        if (current_loop() != loop_) return never;
        const TimePoint due = deferred_limit_->resolve();
        deadline_.store(due, std::memory_order_relaxed);
        return due;
    }

    [[gnu::always_inline]] void go_on(Step step) noexcept {
        while (step <= Step::enter && top_->coroutine) {
            top_->coroutine.resume();
            step = next_;
        }
        if (step != Step::wait) go_on_without_task(step);
    }

    [[nodiscard]] bool is_on_its_loop() const noexcept { return this_threads_loop() == loop_; }
    [[nodiscard]] bool has_frames() const noexcept { return top_->caller != nullptr; }

    /// A routine is on top, or nothing is left to resume.
    [[gnu::noinline]] void go_on_without_task(Step step) noexcept {
        while (step <= Step::enter && has_frames()) {
            top_->coroutine ? top_->coroutine.resume() : static_cast<Routine*>(top_)->resume(*this);
            step = next_;
        }
        if (step != Step::wait) end(step);
    }

    [[gnu::noinline]] void go_on_with_care(Step step) noexcept {
        const RunningTree running(tree_);
        go_on(abandoned_ && step != Step::wait ? Step::unwind : step);
    }

    void end(Step step) noexcept {
        assert(wait_ == nullptr && (step == Step::unwind || !has_frames()));
        if (has_frames() && !may_unwind()) {
            plan_ = Plan::proceed_unless_cancelled;
            return;
        }
        while (has_frames()) {
            Frame& frame = *std::exchange(top_, top_->caller);
            if (frame.coroutine) std::exchange(frame.coroutine, nullptr).destroy();
        }
        ended(step == Step::proceed);
    }

    static inline Frame bottom_{};  // never changed; it spares each resumption a test

    Loop* loop_ = nullptr;
    Frame* top_ = &bottom_;
    Wait* wait_ = nullptr;
    Chain* next_cancelled_ = nullptr;
    Tree* tree_ = nullptr;
    mutable std::atomic<TimePoint> deadline_{never};
    DeferredLimit* deferred_limit_ = nullptr;
    const char* effect_ = nullptr;
    int budget_ = full_budget;
    int allowance_ = full_budget;  // the budget of each turn; none once cancelled
    Step next_ = Step::wait;       // what the task that last suspended left for the trampoline
    Plan plan_ = Plan::begin;
    bool abandoned_ = false;
    bool needs_care_ = false;  // it is abandoned or has a tree
};

/// Spreads through a tree of chains by a work list, so a deep tree needs no deep stack.
class Cancellation {
public:
    Cancellation(Chain& root, bool abandons) noexcept : abandons_(abandons) { add(root); }

    void add(Chain& chain) noexcept {
        if (abandons_ ? chain.abandoned_ : chain.cancelled()) return;
        if (abandons_) chain.abandoned_ = chain.needs_care_ = true;
        chain.budget_ = chain.allowance_ = 0;
        pending_.push(chain);
    }

    [[nodiscard]] bool abandons() const noexcept { return abandons_; }

    void spread() noexcept {
        while (Chain* chain = pending_.pop()) {
            if (chain->wait_ != nullptr) chain->wait_->cancel(*this);
        }
    }

private:
    Queue<Chain, &Chain::next_cancelled_> pending_;
    bool abandons_;
};

inline void Chain::cancel() noexcept { Cancellation(*this, false).spread(); }
inline void Chain::abandon() noexcept { Cancellation(*this, true).spread(); }

}  // namespace lend::detail
