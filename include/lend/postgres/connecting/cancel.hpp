#pragma once

#include <array>
#include <chrono>
#include <lend/postgres/connecting/set_up.hpp>
#include <lend/task/queue/signal.hpp>
#include <lend/task/sleep.hpp>
#include <memory>
#include <string>

// `cancel` asks a server to stop what a connection is running, which hanging up would not. Once it
// has ended, the request can hit no later statement. Its task can be cancelled though the server be
// frozen.

namespace lend::detail::pq {

#ifdef LIBPQ_HAS_ASYNC_CANCEL

inline Task<> cancel(PGconn* connection, TimePoint /*opened*/) {
    const Owned<PGcancelConn> request(PQcancelCreate(connection));
    if (!request) co_return;
    const auto start = [&request] { return PQcancelStart(request.get()) != 0; };
    const pg::Result<bool> started = co_await run_step(start);
    if (started.value_or(false))
        static_cast<void>(co_await poll_to_end(request.get(), PQcancelPoll, PQcancelSocket));
}

#else

/// Before libpq 17 the only call blocks until the server answers. So it runs on a thread that
/// nobody has to wait for, and a frozen server holds only a few of those.
class Cancels {
public:
    static constexpr const char* singleton_name = "lend-pg-cancel";

    struct Call final : DetachedJob, Link<Cancels> {
        explicit Call(PGconn* connection)
            : request(PQgetCancel(connection)),
              server(std::string(PQhost(connection)) + ' ' + PQhostaddr(connection) + ' ' +
                     PQport(connection)) {}

        void execute(const std::stop_token&) noexcept override {
            std::array<char, 256> why{};
            PQcancel(request.get(), why.data(), static_cast<int>(why.size()));
            process_wide<Cancels>().remove(*this);
        }

        const Owned<PGcancel> request;
        const std::string server;
        TimePoint began;
    };

    /// False if its server has too many. Those from before its connection was `opened` do not
    /// count: whatever has that address now has answered since, as after a failover.
    [[nodiscard]] bool try_start(const std::shared_ptr<Call>& call, TimePoint opened) {
        const Guard guard(lock_);
        int rivals = 0;
        for (const Call& other : calls_)
            rivals += other.server == call->server && other.began >= opened;
        if (rivals >= most_for_one_server) return false;
        call->began = precise_now();
        threads_.submit(*call);
        call->self = call;  // in time, since the call ends under this lock
        calls_.push_back(*call);
        return true;
    }

    void after_fork() noexcept { std::construct_at(this); }

private:
    static constexpr int most_for_one_server = 4;

    void remove(Call& call) noexcept {
        const Guard guard(lock_);
        calls_.remove(call);
    }

    HelperThreads threads_{singleton_name};
    Lock lock_;  // guards the calls
    List<Call, Cancels> calls_;
};

inline Task<> cancel(PGconn* connection, TimePoint opened) {
    const auto call = std::make_shared<Cancels::Call>(connection);
    if (!call->request) co_return;
    while (!process_wide<Cancels>().try_start(call, opened))
        co_await sleep(std::chrono::milliseconds(2));
    co_await until_raised(call->finished);
}

#endif

}  // namespace lend::detail::pq
