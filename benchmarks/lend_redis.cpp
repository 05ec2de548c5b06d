#include <lend/io.hpp>
#include <lend/pool.hpp>

#include <utility>
#include <vector>

#include "../examples/recipe.hpp"
#include "redis.hpp"

namespace bench::with_lend_redis {
namespace {

using Pool = lend::Pool<lend::Socket>;

template <class Pace>
lend::Task<> caller(Pool& pool, Trial& trial) {
    for (Pace pace(trial); pace.next();) {
        auto lease = co_await pool.acquire();
        if (!lease) co_return;
        pace.served();
        auto sent = co_await lease->resource().write_all(ping);
        if (!sent) co_return;
        auto reply = co_await lease->resource().read_exact(pong.size());
        if (!reply || *reply != pong) co_return;
        ++trial.counters[0].uses;
        lease->give_back();
    }
}

template <class Pace, bool as_in_production>
void run(Trial& trial) {
    std::vector<lend::Socket> sockets;
    sockets.reserve(pool_size);
    for (int i = 0; i < pool_size; ++i) {
        sockets.push_back(lend::Socket::adopt(connect_to_redis(trial)));
    }
    // A ninth open means that a good connection was dropped, and must fail the round.
    const auto open = [&sockets]() -> lend::Result<lend::Socket> {
        if (sockets.empty()) return lend::fail(lend::Errc::unavailable);
        auto socket = std::move(sockets.back());
        sockets.pop_back();
        return socket;
    };
    auto pool =
        as_in_production ? Pool::of(recipe::options("bench"), open) : Pool::of(pool_size, open);
    trial.time([&] {
        lend::run(lend::scope([&](lend::Scope& scope) -> lend::Task<> {
            for (int i = 0; i < trial.workload.callers; ++i) scope.spawn(caller<Pace>(pool, trial));
            co_return;
        }));
    });
}

const Enter entered[] = {
    {"lend", redis, run<Timed, false>, run<Watched, false>},
    {"lend-recipe", redis, run<Timed, true>, run<Watched, true>},
};

}  // namespace
}  // namespace bench::with_lend_redis
