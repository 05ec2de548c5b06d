#pragma once

#include <array>
#include <lend/postgres/set_up.hpp>
#include <lend/sync/permits.hpp>
#include <lend/task/signal.hpp>
#include <memory>
#include <utility>

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

/// Asks servers to stop what a connection is running, which hanging up would not. Its task can be
/// cancelled though the server be frozen. Copies share one bound on threads.
class Canceller {
public:
#ifdef LIBPQ_HAS_ASYNC_CANCEL
    static Task<> cancel(PGconn* connection) {
        const Owned<PGcancelConn> request(PQcancelCreate(connection));
        if (!request) co_return;
        const auto start = [&request] { return PQcancelStart(request.get()) != 0; };
        const pg::Result<bool> started = co_await run_step(start);
        if (started.value_or(false))
            static_cast<void>(co_await poll_to_end(request.get(), PQcancelPoll, PQcancelSocket));
    }
#else
    /// Before libpq 17 the only call blocks until the server answers. So it runs on a thread that
    /// nobody has to wait for, and a frozen server holds no more than its own pool's share.
    Task<> cancel(PGconn* connection) const {
        auto thread = co_await threads_->acquire();
        const auto call = std::make_shared<Call>(connection, std::move(thread).value());
        if (!call->request) co_return;
        call->self = call;
        try {
            process_wide<Threads>().submit(*call);
        } catch (...) {
            call->self = nullptr;
            throw;
        }
        co_await until_raised(call->finished);
    }

private:
    struct Threads : HelperThreads {
        static constexpr const char* singleton_name = "lend-pg-cancel";
        Threads() noexcept : HelperThreads(singleton_name) {}
    };

    struct Call final : HelperCall {
        Call(PGconn* connection, Permit its_thread) noexcept
            : request(PQgetCancel(connection)), thread(std::move(its_thread)) {}

        void run() noexcept override {
            const std::shared_ptr<Call> kept = std::move(self);
            std::array<char, 256> why{};
            PQcancel(request.get(), why.data(), static_cast<int>(why.size()));
            thread.release();
            finished.raise();
        }

        Owned<PGcancel> request;
        Permit thread;
        Signal finished;
        std::shared_ptr<Call> self;  // until it has run
    };

    std::shared_ptr<Permits> threads_ = std::make_shared<Permits>(4);
#endif
};

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
