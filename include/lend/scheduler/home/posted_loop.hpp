#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <lend/base/support/function.hpp>
#include <lend/scheduler/home/alarm.hpp>
#include <lend/task/foreign/foreign_awaiter.hpp>
#include <lend/task/loop/hosted_loop.hpp>
#include <memory>
#include <mutex>
#include <utility>

namespace lend::detail {

/// The `RuntimeLoop`. Each turn is a small coroutine, since that is all that `post` takes. The
/// background thread hands it over, since a wake may come under a pool's lock.
class PostedLoop final : public HostedLoop,
                         public RuntimeLoop,
                         public std::enable_shared_from_this<PostedLoop> {
public:
    explicit PostedLoop(Post post) noexcept : post_(std::move(post)) { is_guest = true; }

    ~PostedLoop() override {
        if (alarm_) alarm_->silence();
        end_turns();
    }

    void begin(Function<void(Loop&)> first) override {
        // The alarm rings under a lock of its own.
        alarm_ = std::make_shared<Alarm>([weak = weak_from_this()] {
            static_cast<void>(Executor::current()->post([weak] {
                if (const auto self = weak.lock()) self->send_turn();
            }));
        });
        stop_sleeping();  // the turn follows unasked
        post([this, first = std::move(first)] { first(*this); }).value();
        turn_and_post();
    }

    void end_with(std::coroutine_handle<> coroutine) noexcept override { last_ = coroutine; }

    void leave_runtime() noexcept override {
        {
            const std::lock_guard guard(posting_);
            has_left_runtime_ = true;
        }
        ask_for_turn();
    }

private:
    /// A wake takes it from `asleep` to `posted`, or from `running` to `running_and_wanted`. A turn
    /// takes it from `posted` to `running` and then to `asleep`, and wakes it if it was wanted.
    enum class Stage : unsigned char { asleep, posted, running, running_and_wanted };

    struct Turn {
        struct promise_type {
            Turn get_return_object() noexcept {
                return {std::coroutine_handle<promise_type>::from_promise(*this)};
            }
            static std::suspend_always initial_suspend() noexcept { return {}; }
            static std::suspend_never final_suspend() noexcept { return {}; }
            static void return_void() noexcept {}
            [[noreturn]] static void unhandled_exception() noexcept { std::terminate(); }
        };

        std::coroutine_handle<> coroutine;
    };

    static Turn turn_of(std::shared_ptr<PostedLoop> self) {
        if (!self->change_stage(Stage::posted, Stage::running)) co_return;
        if (const std::coroutine_handle<> caller = self->turn()) caller.resume();
    }

    bool change_stage(Stage from, Stage to) noexcept {
        return stage_.compare_exchange_strong(from, to);
    }

    /// On the background thread. At most one turn is posted or running.
    void send_turn() {
        while (!change_stage(Stage::asleep, Stage::posted)) {
            if (change_stage(Stage::running, Stage::running_and_wanted)) return;
            if (stage_ == Stage::running_and_wanted) return;
            if (stage_ == Stage::posted && !has_left_runtime_) return;
            // The runtime may never get to that one.
            if (change_stage(Stage::posted, Stage::running)) return turn_and_post();
        }
        const std::coroutine_handle<> coroutine = turn_of(shared_from_this()).coroutine;
        const std::lock_guard guard(posting_);
        has_left_runtime_ ? coroutine.resume() : post_(coroutine);
    }

    /// Gives the caller's coroutine if its wait is over.
    [[nodiscard]] std::coroutine_handle<> turn() {
        static_cast<void>(take_turn(has_left_runtime_));
        if (last_) return last_;  // it stays running, and so posts nothing more
        if (stage_.exchange(Stage::asleep) == Stage::running_and_wanted) ask_for_turn();
        return nullptr;
    }

    /// For a turn that the runtime did not begin.
    void turn_and_post() {
        if (const std::coroutine_handle<> caller = turn()) post_(caller);
    }

    void ask_for_turn() noexcept override { alarm_->set(TimePoint()); }
    void turn_ended(TimePoint due, bool) override { alarm_->set(due); }

    Post post_;
    std::shared_ptr<Alarm> alarm_;
    std::coroutine_handle<> last_;
    std::atomic<Stage> stage_{Stage::running};
    std::atomic<bool> has_left_runtime_{false};
    std::recursive_mutex posting_;  // recursive, since `post` may resume at once
};

}  // namespace lend::detail
