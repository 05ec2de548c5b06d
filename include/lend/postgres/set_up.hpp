#pragma once

#include <chrono>
#include <concepts>
#include <lend/base/lock.hpp>
#include <lend/base/on_exit.hpp>
#include <lend/base/parker.hpp>
#include <lend/io/openssl_at_exit.hpp>  // libpq uses OpenSSL for passwords too
#include <lend/postgres/error.hpp>
#include <lend/scheduler/detached_call.hpp>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

// A step is a call to libpq that starts or advances a connection, or a request to cancel. Each must
// go through `run_step`, for two reasons:
//
// - It reads files, hashes a password and may ask a Kerberos server, so no loop may make it.
// - It enters Kerberos even in a program that has no use for that. Those libraries free their state
//   in finalizers at the end of the process, and abort a thread that is still inside them.

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

struct SetUpThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-postgres";
    SetUpThreads() noexcept : HelperThreads(singleton_name, 8) {}
};

/// Counts the steps that are running, so that the end of the process can wait for them.
class RunningSteps {
public:
    static constexpr const char* singleton_name = "libpq's running steps";

    /// False once the last unit has ended. Otherwise `end` must follow.
    [[nodiscard]] bool begin() noexcept {
        const Guard guard(lock_);
        if (!is_stopped_) ++count_;
        return !is_stopped_;
    }

    void end() noexcept {
        const Guard guard(lock_);
        if (--count_ == 0 && is_stopped_) last_ended_.wake();
    }

    void add_unit() noexcept {
        const Guard guard(lock_);
        ++units_;
    }

    /// The last waits for the steps, but not for ever, since one may be stuck.
    void remove_unit() noexcept {
        {
            const Guard guard(lock_);
            is_stopped_ = --units_ == 0;
            if (!is_stopped_ || count_ == 0) return;
        }
        last_ended_.sleep_until(precise_now() + std::chrono::seconds(5));
    }

    /// A forked child has the units, and none of the threads.
    void after_fork() noexcept {
        const int units = units_;
        std::construct_at(this)->units_ = units;
    }

private:
    Parker last_ended_;
    Lock lock_;      // guards all below
    int units_ = 0;  // translation units, of any module, whose static objects may still connect
    int count_ = 0;
    bool is_stopped_ = false;
};

// Each unit has its own copy of these two. With a priority, the first runs before its module's
// static objects are made, and the second after they are destroyed. The finalizers of the libraries
// that the module needs come later still.

[[gnu::constructor(200)]] static void begin_unit() noexcept {
    process_wide<RunningSteps>().add_unit();
}

[[gnu::destructor(200)]] static void end_unit() noexcept {
    process_wide<RunningSteps>().remove_unit();
}

/// Calls a copy of `step` on a helper thread. A task that is cancelled leaves it behind, so it must
/// own all that it uses. It may throw only `std::bad_alloc`. Fails only as the process ends.
template <std::invocable Step, class R = std::invoke_result_t<Step>>
Task<pg::Result<R>> run_step(const Step& step) {
    const auto result = std::make_shared<std::optional<pg::Result<R>>>();
    Function<void()> call = [result, kept = step]() mutable noexcept {
        try {
            RunningSteps& steps = process_wide<RunningSteps>();
            if (!steps.begin()) {
                *result = fail(Errors::with_state("08001", "the program is exiting"));
                return;
            }
            const OnExit ending([&steps] { steps.end(); });
            // Moved here, so that freeing a connection that was left behind is part of the step.
            *result = Step(std::move(kept))();
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): no result says it
        }
    };
    co_await DetachedCall::make(process_wide<SetUpThreads>(), std::move(call));
    if (!*result) throw std::bad_alloc();
    co_return std::move(**result);
}

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
