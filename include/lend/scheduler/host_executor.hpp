#pragma once

#include <chrono>
#include <exception>
#include <lend/scheduler/home/alarm.hpp>
#include <lend/scheduler/home/callback_wait.hpp>
#include <lend/scheduler/ticket.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <lend/task/loop/hosted_loop.hpp>
#include <lend/task/loop/pick.hpp>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

namespace lend {

/// Runs lend's tasks, hooks and timers inside an event loop of your own. Make it on that loop's
/// thread: another library's coroutine that waits there then resumes there, and pools pick it as
/// their home. It does no I/O of lend's own.
class HostExecutor final : public detail::HostedLoop {
public:
    /// `wake` has the loop call `turn` soon, but not within the call. Any thread may call it, under
    /// a lock of lend's, so it must neither throw nor call lend. Timers use the background thread.
    explicit HostExecutor(detail::Function<void()> wake) : wake_(required(std::move(wake))) {
        alarm_ = std::make_shared<detail::Alarm>(wake_);
        wake_at_ = [this](detail::TimePoint due) { alarm_->set(due); };
        mark_thread();
    }

    /// With the loop's own timer, lend starts no thread. `turn` calls `wake_at` with the time of
    /// the next turn, which replaces the last. It is `time_point::max()` when none is needed any
    /// more.
    HostExecutor(detail::Function<void()> wake,
                 detail::Function<void(std::chrono::steady_clock::time_point)> wake_at)
        : wake_(required(std::move(wake))), wake_at_(required(std::move(wake_at))) {
        mark_thread();
    }

    /// Unwinds the tasks that are still here, and calls neither function again. The pools that name
    /// it as their `home` stop. Not for a task or a callback of its own.
    ~HostExecutor() override {
        host_.reset();
        if (alarm_) alarm_->silence();
        end_turns();
    }

    /// Runs what is ready, on the loop's thread. A turn too many does no harm, and one inside
    /// another does nothing. It throws what a `start` with no `on_error` has thrown.
    void turn() {
        if (take_turn() && exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
    }

    /// Awaits `awaitable` here, and gives its result to `callback` in a later turn. Any thread may
    /// call it. What either throws goes to `on_error`, which must not throw, or else out of `turn`.
    template <detail::Awaitable A, detail::TakesResult<detail::ValueOf<A>> Callback>
    Ticket start(A awaitable, Callback callback,
                 detail::Function<void(std::exception_ptr)> on_error = nullptr) {
        detail::require_callable(callback, "start");
        if (!on_error) {
            on_error = [this](std::exception_ptr thrown) {
                if (!exception_) exception_ = std::move(thrown);
            };
        }
        using D = detail::Described<A>;
        const auto wait = std::make_shared<detail::CallbackWait<D, Callback>>(
            detail::loop_of(*this), detail::describe(std::move(awaitable)), std::move(callback),
            std::move(on_error));
        static_cast<void>(detail::Bridge<D>::start(wait, &detail::loop_of(*this), true));
        return Ticket(wait);
    }

private:
    template <class Signature>
    static detail::Function<Signature> required(detail::Function<Signature> f) {
        if (!f) throw std::invalid_argument("lend: HostExecutor got a null callable");
        return f;
    }

    /// So that a wait which is withdrawn here before the first turn unwinds at once.
    void mark_thread() noexcept {
        if (driver_lock().claim([] {})) driver_lock().release();
        host_.emplace(detail::loop_of(*this));
    }

    void ask_for_turn() noexcept override { wake_(); }

    /// The same time is given again, since a loop's timer may fire early.
    void turn_ended(detail::TimePoint due, bool) override {
        if (std::exchange(due_, due) != detail::never || due != detail::never) wake_at_(due);
    }

    detail::Function<void()> wake_;
    detail::Function<void(detail::TimePoint)> wake_at_;
    std::shared_ptr<detail::Alarm> alarm_;
    std::optional<detail::ThreadHost> host_;
    detail::TimePoint due_ = detail::never;
    std::exception_ptr exception_;  // the first of this turn
};

}  // namespace lend
