#pragma once

#include <chrono>
#include <concepts>
#include <lend/base/platform/lock.hpp>
#include <lend/base/platform/parker.hpp>
#include <lend/base/program/openssl_at_exit.hpp>  // libpq uses OpenSSL for passwords too
#include <lend/base/support/on_exit.hpp>
#include <lend/postgres/error.hpp>
#include <lend/postgres/libpq/waits.hpp>
#include <lend/scheduler/threads/helper_threads.hpp>
#include <memory>
#include <type_traits>

// A step is a call to libpq that begins or continues to connect. Since libpq 17 a request to cancel
// connects in the same way. Each step must go through `run_step`, for two reasons:
//
// - It reads files, hashes a password and may ask a Kerberos server, so no loop may make it.
// - It enters Kerberos even in a program that has no use for that. Those libraries free their state
//   in finalizers at the end of the process, and abort a thread that is still inside them.

namespace lend::detail::pq {

struct SetUpThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-postgres";
    SetUpThreads() noexcept : HelperThreads(singleton_name, 8) {}
};

/// Counts the steps that are running, so that the end of the process can wait for them. It
/// waits when the last unit ends. A unit is a translation unit, of any module, that includes this
/// header.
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
    int units_ = 0;  // whose static objects may still connect
    int count_ = 0;
    bool is_stopped_ = false;
};

// Each unit has its own copy of these two. With a priority, the first runs before its module's
// static objects are made, and the second after they are destroyed. The finalizers of the libraries
// that the module needs come later still.

[[gnu::constructor(200)]] static void begin_unit() noexcept {
    PQlibVersion();  // so that the module needs libpq, even if it makes no other call
    process_wide<RunningSteps>().add_unit();
}

[[gnu::destructor(200)]] static void end_unit() noexcept {
    process_wide<RunningSteps>().remove_unit();
}

/// Calls `step` on a helper thread. A task that is cancelled waits it out, so a connection never
/// outlives its slot in a pool. Fails only as the process ends.
template <std::invocable Step, class R = pg::Result<std::invoke_result_t<const Step&>>>
Task<R> run_step(const Step& step) {
    const auto counted = [&step]() -> R {
        auto& steps = process_wide<RunningSteps>();
        if (!steps.begin()) return fail(Errors::with_state("08001", "the program is exiting"));
        const OnExit ending([&steps] { steps.end(); });
        return step();
    };
    co_return co_await process_wide<SetUpThreads>().run(counted);
}

/// Drives a connection, or a request to cancel, that has been started, until libpq is done with it.
/// False if libpq has failed.
template <class Connection>
Task<pg::Result<bool>> poll_to_end(Connection* connection,
                                   PostgresPollingStatusType (*poll)(Connection*),
                                   int (*socket)(const Connection*)) {
    const auto step = [=] { return poll(connection); };
    for (auto state = PGRES_POLLING_WRITING; state != PGRES_POLLING_OK;) {
        if (state == PGRES_POLLING_FAILED) co_return false;
        // Asked anew each time: libpq takes another socket when it tries again without TLS.
        const Until until = state == PGRES_POLLING_READING ? Until::readable : Until::writable;
        const auto ready = co_await await_socket(socket(connection), until);
        if (!ready) co_return fail(Errors::with_state("08001", ready.error().message()));
        const auto polled = co_await run_step(step);
        if (!polled) co_return fail(polled.error());
        state = *polled;
    }
    co_return true;
}

}  // namespace lend::detail::pq
