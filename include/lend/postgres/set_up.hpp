#pragma once

#include <chrono>
#include <concepts>
#include <lend/base/lock.hpp>
#include <lend/base/on_exit.hpp>
#include <lend/base/parker.hpp>
#include <lend/io/openssl_at_exit.hpp>
#include <lend/postgres/error.hpp>
#include <lend/scheduler/helper_threads.hpp>
#include <memory>
#include <type_traits>
#include <utility>

// The steps by which libpq sets a connection up read files and hash a password, so they run on
// helper threads. They also call Kerberos, even in a program that has no use for it. Its libraries
// free their state when the process ends, and abort a thread that is still inside them.

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

struct SetUpThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-postgres";
    SetUpThreads() noexcept : HelperThreads(singleton_name, 8) {}
};

/// Counts the steps that are running, so that the end of the program can wait for them.
class RunningSteps {
public:
    static constexpr const char* singleton_name = "libpq's running steps";

    /// Calls `step`, unless `stop` came first.
    template <std::invocable Step>
    [[nodiscard]] pg::Result<std::invoke_result_t<const Step&>> run(const Step& step) {
        if (!begin()) return fail(Errors::with_state("08001", "the program is exiting"));
        const OnExit ended([this] { end(); });
        return step();
    }

    /// The wait has a limit, since a step may be stuck on a file or on a Kerberos server.
    void stop() noexcept {
        {
            const Guard guard(lock_);
            if (std::exchange(is_stopped_, true) || count_ == 0) return;
        }
        last_ended_.sleep_until(precise_now() + std::chrono::seconds(5));
    }

    /// A forked child has none of the threads.
    void after_fork() noexcept { std::construct_at(this); }

private:
    [[nodiscard]] bool begin() noexcept {
        const Guard guard(lock_);
        if (!is_stopped_) ++count_;
        return !is_stopped_;
    }

    void end() noexcept {
        const Guard guard(lock_);
        if (--count_ == 0 && is_stopped_) last_ended_.wake();
    }

    Parker last_ended_;
    Lock lock_;  // guards all below
    int count_ = 0;
    bool is_stopped_ = false;
};

/// Runs after the destructors of static objects, which may still connect, and before the finalizers
/// of the libraries that this module needs.
[[gnu::destructor(200)]] static void stop_steps_at_exit() noexcept {
    process_wide<RunningSteps>().stop();
}

/// Fails only at the very end of the program.
template <std::invocable Step>
Task<pg::Result<std::invoke_result_t<const Step&>>> off_the_loop(const Step& step) {
    const auto counted = [&step] { return process_wide<RunningSteps>().run(step); };
    co_return co_await call_on(process_wide<SetUpThreads>(), counted);
}

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
