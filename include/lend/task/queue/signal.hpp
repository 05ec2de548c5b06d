#pragma once

#include <lend/base/platform/lock.hpp>
#include <lend/base/result.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/task/queue/queued.hpp>
#include <lend/task/queue/wait_queue.hpp>
#include <lend/task/task.hpp>

namespace lend::detail {

/// A flag that tasks and threads can wait for. Any thread may use it. It must outlive its waits.
class Signal {
    class Attempt;

    struct Request {
        using Value = Result<void>;
        using Attempt = Signal::Attempt;
        Signal* signal;
    };

    class Attempt final : public LoneWaiter<Attempt> {
    public:
        static constexpr bool revocable = true;

        explicit Attempt(Request request) noexcept
            : LoneWaiter(request.signal->lock_, request.signal->waiters_),
              signal_(*request.signal) {}

        bool enter(Chain* chain) noexcept {
            belong_to(chain);
            const Guard guard(signal_.lock_);
            if (!signal_.raised_) signal_.waiters_.enqueue(*this);
            return signal_.raised_;
        }

    private:
        Signal& signal_;
    };

public:
    using Wait = QueuedWait<Request>;

    /// Ends once the flag is raised.
    Wait raised() noexcept { return Wait(Request{this}); }

    void raise() noexcept {
        Wakes wakes;
        const Guard guard(lock_);
        raised_ = true;
        waiters_.grant_all(wakes);
    }

    void lower() noexcept {
        const Guard guard(lock_);
        raised_ = false;
    }

    [[nodiscard]] bool is_raised() const noexcept {
        const Guard guard(lock_);
        return raised_;
    }

private:
    mutable Lock lock_;
    WaitQueue<Attempt> waiters_;
    bool raised_ = false;
};

/// Waits for a signal that another thread raises, which a simulation must really wait for.
inline Task<> until_raised(Signal& signal) {
    Loop& loop = *this_threads_loop();
    ++loop.awaited_outside;
    const OnExit done([&loop] { --loop.awaited_outside; });
    static_cast<void>(co_await signal.raised());
}

}  // namespace lend::detail
