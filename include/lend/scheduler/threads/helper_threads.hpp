#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/scheduler/threads/thread.hpp>
#include <lend/task/queue/wait_queue.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail {

/// What a helper thread runs.
class HelperCall : public Link<HelperCall> {
public:
    virtual void run() noexcept = 0;

    bool is_queued = false;  // guarded by the helpers' lock

protected:
    ~HelperCall() = default;
};

/// Threads that make the blocking calls of one kind, which no loop may make. They start as calls
/// need them, up to a limit, and end once they are idle. Each kind is a `process_wide` set of its
/// own, so a name server that hangs stalls no pool's hook.
class HelperThreads {
public:
    static constexpr std::ptrdiff_t most = 64;  // unless a kind says otherwise

    explicit HelperThreads(const char* thread_name, std::ptrdiff_t limit = most) noexcept
        : thread_name_(thread_name), limit_(limit) {}

    /// A forked child has none of the threads.
    void after_fork() noexcept { std::construct_at(this, +thread_name_, +limit_); }

    /// Runs `call` as soon as a thread is free. Throws if there is no thread and none can start.
    void submit(HelperCall& call) {
        Wakes wakes;
        const Guard guard(lock_);
        if (!idle_.empty()) {
            wakes.grant(idle_.pop_back());
        } else if (threads_ < limit_) {
            try {
                start_thread(thread_name_, [this] { work(); }).detach();
                ++threads_;
            } catch (...) {
                if (threads_ == 0) throw;
            }
        }
        call.is_queued = true;
        calls_.push_back(call);
    }

    /// True if the call was still queued; then it never runs.
    [[nodiscard]] bool revoke(HelperCall& call) noexcept {
        const Guard guard(lock_);
        if (call.is_queued) calls_.remove(call);
        return std::exchange(call.is_queued, false);
    }

private:
    void work() noexcept {
        Deadline idle_limit;
        idle_limit.within(std::chrono::seconds(5));
        const Guard guard(lock_);
        do {
            while (!calls_.empty()) {
                HelperCall& call = calls_.pop_front();
                call.is_queued = false;
                lock_.unlock();
                call.run();
                lock_.lock();
            }
        } while (Sleeper::sleep(lock_, idle_, idle_limit) || !calls_.empty());
        --threads_;
    }

    const char* thread_name_;
    std::ptrdiff_t limit_;
    Lock lock_;  // guards all below
    List<HelperCall, HelperCall> calls_;
    WaitQueue<Sleeper> idle_;
    std::ptrdiff_t threads_ = 0;
};

/// The helpers for a user's plain hooks, where the background scheduler would have to run them.
struct HookThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-helper";
    HookThreads() noexcept : HelperThreads(singleton_name) {}
};

/// Awaiting it calls `f` on one of `helpers`. Nothing can interrupt the call, so a task that is
/// cancelled meanwhile waits it out.
template <class F>
    requires std::is_nothrow_invocable_v<const F&>
class [[nodiscard("await it")]] OnHelperThread {
public:
    using Value = void;

    class Operation final : Wait, HelperCall {
    public:
        explicit Operation(const OnHelperThread& call) noexcept
            : helpers_(call.helpers_), f_(call.f_) {}

        Step start(Chain& chain) noexcept {
            chain_ = &chain;
            try {
                helpers_.submit(*this);
            } catch (...) {
                error_ = std::current_exception();
                return Step::proceed;
            }
            ++chain.loop().awaited_outside;
            return chain.suspend(*this);
        }

        void finish() const {
            if (error_) std::rethrow_exception(error_);
        }

    private:
        void run() noexcept override {
            f_();
            chain_->wake();
        }

        void cancel(Cancellation&) noexcept override {}

        Step woken(Chain& chain) noexcept override {
            --chain.loop().awaited_outside;
            return Step::proceed;
        }

        HelperThreads& helpers_;
        const F& f_;
        Chain* chain_ = nullptr;
        std::exception_ptr error_;
    };

    OnHelperThread(HelperThreads& helpers, const F& f) noexcept : helpers_(helpers), f_(f) {}

private:
    HelperThreads& helpers_;
    const F& f_;
};

/// The same for an `f` that gives a result or throws.
template <std::invocable F, class R = std::invoke_result_t<const F&>>
Task<R> call_on(HelperThreads& helpers, const F& f) {
    std::optional<Stored<R>> result;
    std::exception_ptr error;
    const auto call = [&]() noexcept {
        try {
            if constexpr (std::is_void_v<R>) {
                f();
            } else {
                result.emplace(f());
            }
        } catch (...) {
            error = std::current_exception();
        }
    };
    co_await OnHelperThread(helpers, call);
    if (error) std::rethrow_exception(error);
    if constexpr (!std::is_void_v<R>) co_return std::move(*result);
}

}  // namespace lend::detail

LEND_DETAIL_END_FRAMES
