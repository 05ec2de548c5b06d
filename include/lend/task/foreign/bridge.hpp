#pragma once

#include <chrono>
#include <concepts>
#include <lend/base/platform/lock.hpp>
#include <lend/base/platform/parker.hpp>
#include <lend/base/result.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/loop/out_of_turn.hpp>
#include <lend/task/loop/pick.hpp>
#include <memory>
#include <optional>
#include <utility>

// Lets code that is no lend task await a lend wait: another library's coroutine, or a callback.

namespace lend::detail {

/// Runs one description for such code, which may be destroyed at any moment and on any thread.
/// It lives on the heap, so that whatever is in flight by then still has somewhere to land.
template <Description D>
class Bridge : public Branch<D, Root> {
    using Base = Branch<D, Root>;
    static constexpr bool queued = Queued<typename D::Operation>;
    static constexpr bool finds_home = FindsHome<typename D::Operation>;

public:
    explicit Bridge(D&& description) : Base(std::move(description)) {}

    /// Starts on `loop`; given none, at the home of what is awaited, or else in the background.
    /// True if the wait is over already, and then `deliver` is not called. With `always_later` it
    /// is always called, and from a loop unless none will have it.
    [[nodiscard]] static bool start(const std::shared_ptr<Bridge>& self, Loop* loop,
                                    bool always_later = false) {
        Bridge& bridge = *self;
        if constexpr (queued) {
            bridge.served_ = bridge.operation().enter(nullptr);
            if (bridge.served_ && !always_later) return bridge.over_ = bridge.finished_ = true;
        }
        bridge.self_ = self;
        // A coroutine that is here only because a home resumed it must not stay behind either.
        const bool is_foreign =
            loop != nullptr && loop == this_threads_loop() && loop->runs_foreign_coroutine;
        bridge.borrows_home_ = loop == nullptr || is_foreign;
        if (queued && is_foreign && loop->is_ending()) loop = nullptr;
        if constexpr (!queued && finds_home) {
            if (is_foreign) loop = nullptr;
        }
        bridge.starting_ = !always_later;
        bridge.start_on_loop(loop, !always_later);
        const Guard guard(bridge.lock_);
        return std::exchange(bridge.starting_, false) && bridge.over_;
    }

    /// Any thread. The wait ends soon, and is delivered as usual.
    void interrupt() noexcept {
        // Once it is delivered, nothing keeps its loop or its queue's owner alive.
        const Guard guard(lock_);
        if (over_ || served_) return;
        if constexpr (queued) {
            this->operation().waiter().interrupt(Errc::cancelled);
        } else {
            this->request_cancel();
        }
    }

    /// Any thread. Nothing is delivered, and the wait's frames are gone when this returns, unless
    /// they are held by what no one can hurry: a shield, a thread's job, a foreign awaitable.
    void withdraw() noexcept {
        if constexpr (queued) {
            if (!stop_delivery()) return;
            this->operation().stop_following_tokens();
            interrupt();
            if (!served_) this->operation().forfeit();
        } else {
            std::optional<OutOfTurn> turn;
            with_loop([&turn](Loop& loop) {
                if (loop.driver() == Driver::this_thread) turn.emplace(loop, nullptr);
            });
            disown();
            if (!turn || !turn->has_loop()) return await_departure();
            turn->run([this] { return is_over(); });
            const bool goes_on_elsewhere = turn->loop().is_guest;
            turn.reset();
            if (goes_on_elsewhere) await_departure();
        }
    }

    /// Any thread. Nothing is delivered, and the wait is unwound soon.
    void disown() noexcept {
        if (stop_delivery()) this->request_cancel(true);
    }

    [[nodiscard]] bool is_over() noexcept {
        const Guard guard(lock_);
        return over_;
    }

    /// Unless the wait is over, calls `use` with its loop, which cannot be destroyed meanwhile.
    template <std::invocable<Loop&> Use>
    void with_loop(Use use) noexcept {
        const Guard guard(lock_);
        if (!over_) use(this->loop());
    }

    /// After `disown`, blocks until the wait is over. False if that takes longer than `limit`.
    [[nodiscard]] bool await_end(Duration limit) noexcept {
        return gone_.sleep_until(after(precise_now(), limit));
    }

    /// False if the wait was unwound: interrupted, or its executor was destroyed.
    [[nodiscard]] bool finished() const noexcept { return finished_; }

protected:
    ~Bridge() = default;

    /// On the loop, once the wait is over.
    virtual void deliver() noexcept = 0;

    Step begin() noexcept override {
        if constexpr (queued) {
            if (served_) return Step::proceed;
            return this->operation().attach(*this, borrows_home_, due_);
        } else {
            return Base::begin();
        }
    }

    bool leave(Ending why) noexcept override {
        // A queued wait keeps its place and follows the home that it borrowed.
        moving_ = queued && borrows_home_;
        return Root::leave(moving_ ? Ending::destroyed : why);
    }

private:
    /// False if the wait is over already.
    bool stop_delivery() noexcept {
        const Guard guard(lock_);
        withdrawn_ = true;
        return !over_;
    }

    /// Waits for as long as another thread runs the wait's loop.
    void await_departure() noexcept {
        for (;;) {
            bool is_run = false;
            with_loop([&is_run](Loop& loop) {
                // The background thread runs a guest whose wait is withdrawn.
                const bool is_taken_over =
                    loop.is_guest && !on_shared_thread() && this_threads_loop() != &loop;
                is_run = is_taken_over || loop.driver() == Driver::other_thread;
            });
            if (!is_run || await_end(std::chrono::milliseconds(1))) return;
            // Part of the wait may have come to this thread's loop through `on`.
            if (Loop* const here = this_threads_loop()) {
                OutOfTurn(*here, nullptr).run([this] { return is_over(); });
            }
        }
    }

    void start_on_loop(Loop* loop, bool may_start_now) noexcept {
        try {
            if (loop == nullptr) {
                if constexpr (finds_home) {
                    if (this->operation().launch_at_home(*this)) return;
                }
                loop = background_loop();
            }
        } catch (...) {  // NOLINT(bugprone-empty-catch): handled below, as any loop that refuses
        }
        if (may_start_now && loop != nullptr && loop == this_threads_loop() && loop->admit(*this)) {
            this->start_now(*loop);
        } else if (loop == nullptr || !this->launch(*loop)) {
            if constexpr (queued) {
                if (!served_) this->operation().waiter().give_up(Errc::closed);
            }
            departed(queued);
        }
    }

    void departed(bool finished) noexcept override {
        if constexpr (queued) {
            if (std::exchange(moving_, false) && !finished) {
                if (!this->operation().waiter().done()) {
                    this->reopen();
                    return start_on_loop(nullptr, false);
                }
                // It has its outcome, so it needs no new home; only the wake must still land.
                this->operation().waiter().block({});
                finished = true;
            }
        }
        const std::shared_ptr<Bridge> self = std::move(self_);
        finished_ = finished;
        // Whoever waits for it to be over may then destroy what its operation refers to.
        if (!queued && !finished) this->reset();
        lock_.lock();
        over_ = true;
        const bool wanted = !withdrawn_ && !starting_;
        lock_.unlock();
        if (!wanted) return gone_.wake();
        Loop* const here = this_threads_loop();
        const bool outer =
            here != nullptr && std::exchange(here->runs_foreign_coroutine, borrows_home_);
        deliver();
        if (here != nullptr) here->runs_foreign_coroutine = outer;
    }

    std::shared_ptr<Bridge> self_;  // while the wait runs
    Parker gone_;
    TimePoint due_ = never;
    bool finished_ = false;
    bool served_ = false;  // it had its outcome without joining its queue
    bool borrows_home_ = false;
    bool moving_ = false;

    Lock lock_;  // guards the flags below
    bool starting_ = true;
    bool over_ = false;
    bool withdrawn_ = false;
};

}  // namespace lend::detail
