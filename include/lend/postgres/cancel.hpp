#pragma once

#include <array>
#include <lend/postgres/set_up.hpp>
#include <lend/postgres/waits.hpp>
#include <lend/sync/permits.hpp>
#include <memory>
#include <utility>

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

/// Asks servers to stop what a connection is running, which hanging up would not. Its task can be
/// cancelled at any moment, though the server be frozen. Copies share one bound on threads.
class Canceller {
public:
#ifdef LIBPQ_HAS_ASYNC_CANCEL
    static Task<> cancel(PGconn* connection) {
        auto request = std::make_shared<Owned<PGcancelConn>>(PQcancelCreate(connection));
        if (!*request) co_return;
        const auto start = [request] {
            return PQcancelStart(request->get()) != 0 ? PGRES_POLLING_WRITING
                                                      : PGRES_POLLING_FAILED;
        };
        const auto poll = [request] { return PQcancelPoll(request->get()); };
        auto state = co_await run_step(start);
        while (state && *state != PGRES_POLLING_OK && *state != PGRES_POLLING_FAILED) {
            const Until until = *state == PGRES_POLLING_READING ? Until::readable : Until::writable;
            const auto ready = co_await await_socket(PQcancelSocket(request->get()), until);
            if (!ready) co_return;
            state = co_await run_step(poll);
        }
    }
#else
    /// Before libpq 17 the only call blocks until the server answers. So it runs on a thread that
    /// nobody has to wait for, and a frozen server holds no more than its own pool's share.
    Task<> cancel(PGconn* connection) const {
        auto share = co_await threads_->acquire();
        Owned<PGcancel> owned(PQgetCancel(connection));
        if (!owned) co_return;
        Function<void()> call = [request = std::move(owned), thread = std::move(share).value()] {
            std::array<char, 256> why{};
            PQcancel(request.get(), why.data(), static_cast<int>(why.size()));
        };
        co_await DetachedCall::make(process_wide<Threads>(), std::move(call));
    }

private:
    struct Threads : HelperThreads {
        static constexpr const char* singleton_name = "lend-pg-cancel";
        Threads() noexcept : HelperThreads(singleton_name) {}
    };

    std::shared_ptr<Permits> threads_ = std::make_shared<Permits>(4);
#endif
};

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
