// A pool as an Asio coroutine uses it, beside a `concurrent_channel`. Both are written as most
// programs would: the default executor type, `use_awaitable`, and a context that takes its locks
// and has a socket, as a server's does.

#include <lend/asio.hpp>
#include <lend/pool.hpp>

#include <boost/asio/experimental/concurrent_channel.hpp>

#include <vector>

#include "../examples/recipe.hpp"
#include "bench.hpp"

namespace bench::in_asio {
namespace {

namespace asio = boost::asio;
using asio::use_awaitable;
using boost::system::error_code;
using Channel = asio::experimental::concurrent_channel<void(error_code, Counter*)>;
using Pool = lend::Pool<Counter*>;

asio::awaitable<void> use_channel(asio::io_context& io, Channel& channel, Trial& trial) {
    for (Timed pace(trial); pace.next();) {
        Counter* const counter = co_await channel.async_receive(use_awaitable);
        const auto uses = counter->uses;
        if (trial.workload.holds) co_await asio::post(io, use_awaitable);
        counter->uses = uses + 1;
        channel.try_send(error_code{}, counter);
    }
}

template <bool limited>
asio::awaitable<void> use_pool(asio::io_context& io, Pool& pool, Trial& trial) {
    const auto acquire = [&pool] {
        if constexpr (limited) {
            return pool.acquire().within(wait_limit);
        } else {
            return pool.acquire();
        }
    };
    for (Timed pace(trial); pace.next();) {
        auto lease = co_await lend::async_wait(acquire(), use_awaitable);
        if (!lease) co_return;
        Counter* const counter = lease->resource();
        const auto uses = counter->uses;
        if (trial.workload.holds) co_await asio::post(io, use_awaitable);
        counter->uses = uses + 1;
        lease->give_back();
    }
}

void run_channel(Trial& trial) {
    asio::io_context io(1);
    const asio::ip::tcp::socket unused(io, asio::ip::tcp::v4());
    Channel channel(io, pool_size);
    for (Counter& counter : trial.counters) channel.try_send(error_code{}, &counter);
    for (int i = 0; i < trial.workload.callers; ++i)
        asio::co_spawn(io, use_channel(io, channel, trial), asio::detached);
    trial.time([&] { io.run(); });
}

Pool bare(Trial& trial, lend::Executor& home) {
    return Pool::of({.maximum = pool_size, .home = &home},
                    [next = trial.counters.data()]() mutable { return next++; });
}

Pool with_recipe(Trial& trial, lend::Executor& home) {
    lend::PoolOptions options = recipe::options("bench");
    options.shed_after = wait_limit;  // the same work, but a pause of the machine refuses nobody
    options.home = &home;
    return Pool::of(
        std::move(options), [next = trial.counters.data()]() mutable { return next++; },
        [](Counter* const& counter) { return counter != nullptr; });
}

template <auto make, bool limited = false>
void run_pool(Trial& trial) {
    asio::io_context io(1);
    const asio::ip::tcp::socket unused(io, asio::ip::tcp::v4());
    lend::AsioExecutor home(io.get_executor());
    Pool pool = make(trial, home);
    std::vector<lend::Lease<Counter*>> all;
    all.reserve(pool_size);
    for (int i = 0; i < pool_size; ++i)
        lend::async_wait(pool.acquire(), [&](const std::exception_ptr&, auto lease) {
            all.push_back(std::move(lease).value());
        });
    while (all.size() < pool_size) io.run_one();
    for (auto& lease : all) lease.give_back();
    io.restart();
    int running = trial.workload.callers;
    const auto end = [&](const std::exception_ptr&) {
        if (--running == 0) pool.stop();  // its timers would keep the context running
    };
    for (int i = 0; i < trial.workload.callers; ++i)
        asio::co_spawn(io, use_pool<limited>(io, pool, trial), end);
    trial.time([&] { io.run(); });
}

const Enter entered[] = {
    {"lend", asio_warm, run_pool<bare>},
    {"lend-recipe", asio_warm, run_pool<with_recipe>},
    {"asio", asio_warm, run_channel},
    {"lend", asio_hand_off, run_pool<bare>},
    {"lend-limit", asio_hand_off, run_pool<bare, true>},
    {"lend-recipe", asio_hand_off, run_pool<with_recipe>},
    {"asio", asio_hand_off, run_channel},
};

}  // namespace
}  // namespace bench::in_asio
