#pragma once

#include <chrono>
#include <concepts>
#include <lend/base/result.hpp>
#include <lend/base/support/function.hpp>
#include <lend/task/loop/loop.hpp>
#include <memory>
#include <utility>

namespace lend {

class Executor;

namespace detail {

[[nodiscard]] inline Loop& loop_of(Executor& executor) noexcept;

template <class F>
class Posted;

}  // namespace detail

/// Where tasks run, one at a time: a `Scheduler`, a `Simulator`, a `HostExecutor` or an
/// `AsioExecutor`.
class Executor : protected detail::Loop {
public:
    /// The executor that this thread is running, or null.
    [[nodiscard]] static Executor* current() noexcept {
        return static_cast<Executor*>(detail::this_threads_loop());
    }

    /// Any thread may call it.
    [[nodiscard]] std::chrono::steady_clock::time_point now() const noexcept { return clock(); }

    /// Calls `f` on this executor, later. Any thread may post; `f` must not throw.
    /// Answers `closed` once the executor is being destroyed; what it accepted before, it runs.
    template <std::invocable F>
    Result<void> post(F f) {
        if (detail::is_unset(f)) return fail(std::errc::invalid_argument);
        auto work = std::make_unique<detail::Posted<F>>(std::move(f));
        if (!try_post(*work)) return fail(Errc::closed);
        static_cast<void>(work.release());  // it deletes itself
        return {};
    }

protected:
    Executor() = default;
    ~Executor() override = default;

private:
    friend detail::Loop& detail::loop_of(Executor& executor) noexcept;
};

/// The steady clock, or virtual time under a `Simulator`.
[[nodiscard]] inline std::chrono::steady_clock::time_point now() noexcept {
    detail::Loop* const loop = detail::this_threads_loop();
    return loop != nullptr ? loop->tick() : detail::precise_now();
}

namespace detail {

inline Loop& loop_of(Executor& executor) noexcept { return executor; }

/// A function that `Executor::post` has queued. It deletes itself once it has run.
template <class F>
class Posted final : public Work {
public:
    explicit Posted(F f) : f_(std::move(f)) {}

    void run() noexcept override {
        const std::unique_ptr<Posted> self(this);
        f_();
    }

private:
    F f_;
};

}  // namespace detail
}  // namespace lend
