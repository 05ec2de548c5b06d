#pragma once

#include <concepts>
#include <exception>
#include <lend/base/result.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>
#include <stop_token>
#include <tuple>
#include <type_traits>
#include <utility>

// The two kinds of job for a thread: one that is enqueued, and one that is awaited.

namespace lend::detail {

/// A callable with its arguments. Like a `std::jthread`'s, it may take a stop token first.
template <class F, class... Args>
struct BoundJob {
    // A generic callable is asked first whether it can do without.
    static constexpr bool takes_token = !std::is_invocable_v<F, Args...>;

    decltype(auto) operator()([[maybe_unused]] const std::stop_token& token) {
        if constexpr (takes_token) {
            return std::apply(std::move(f), std::tuple_cat(std::tuple(token), std::move(args)));
        } else {
            return std::apply(std::move(f), std::move(args));
        }
    }

    F f;
    std::tuple<Args...> args;
};

template <class F, class... Args>
concept ThreadCallable = std::invocable<std::decay_t<F>, std::decay_t<Args>...> ||
                         std::invocable<std::decay_t<F>, std::stop_token, std::decay_t<Args>...>;

template <class Job>
using JobResult = std::remove_cvref_t<std::invoke_result_t<Job&, const std::stop_token&>>;

template <class Job>
class Enqueued final : public ThreadJob {
public:
    explicit Enqueued(Job job) : job_(std::move(job)) {}

private:
    /// Its captures are gone before it stops counting as running.
    void execute(const std::stop_token& shutdown) override {
        const OnExit ending([this] { job_.reset(); });
        static_cast<void>((*job_)(shutdown));
    }

    void retire() noexcept override { delete this; }

    std::optional<Job> job_;
};

/// `Threads` points to a `ThreadPool`'s state, which may have closed, or to helper threads.
template <class Threads, class Job>
class [[nodiscard("await it")]] ThreadRun : public Modifiers<ThreadRun<Threads, Job>> {
    using R = JobResult<Job>;
    static constexpr bool can_close = !std::is_pointer_v<Threads>;

public:
    using Value = std::conditional_t<can_close, Result<R>, R>;

    class Operation final : Wait, ThreadJob {
    public:
        explicit Operation(ThreadRun&& run)
            : threads_(std::move(run.threads_)),
              job_(std::move(run.job_)),
              stop_(Job::takes_token ? std::stop_source() : std::stop_source(std::nostopstate)) {
            static_cast<void>(unspent(threads_));
        }

        Step start(Chain& chain) noexcept try {
            chain_ = &chain;
            if (!threads_->submit(*this)) return Step::proceed;
            ++chain.loop().awaited_outside;
            return chain.suspend(*this);
        } catch (...) {
            error_ = std::current_exception();
            return Step::proceed;
        }

        Value finish() {
            if (error_) std::rethrow_exception(error_);
            if constexpr (can_close) {
                if (!value_) return fail(Errc::closed);
            }
            return static_cast<Value>(std::move(*value_));
        }

    private:
        void execute(const std::stop_token& shutdown) override {
            const RunningTree running(chain_->tree());
            const std::stop_callback link(shutdown, [this] { stop_.request_stop(); });
            try {
                if constexpr (std::is_void_v<R>) {
                    job_(stop_.get_token());
                    value_.emplace();
                } else {
                    value_.emplace(job_(stop_.get_token()));
                }
            } catch (...) {
                error_ = std::current_exception();
            }
        }

        void retire() noexcept override { chain_->wake(); }

        void cancel(Cancellation&) noexcept override {
            if (!can_close || !threads_->revoke(*this)) return void(stop_.request_stop());
            revoked_ = true;
            chain_->wake();
        }

        Step woken(Chain& chain) noexcept override {
            --chain.loop().awaited_outside;
            return revoked_ ? Step::unwind : Step::proceed;
        }

        Threads threads_;
        Job job_;
        std::stop_source stop_;
        std::optional<Stored<Value>> value_;
        std::exception_ptr error_;
        Chain* chain_ = nullptr;
        bool revoked_ = false;
    };

    ThreadRun(Threads threads, Job job) : threads_(std::move(threads)), job_(std::move(job)) {}
    ThreadRun(ThreadRun&&) = default;

private:
    Threads threads_;
    Job job_;
};

}  // namespace lend::detail
