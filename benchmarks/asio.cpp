// A Boost.Asio channel as a pool, spelled for speed: try_receive before any wait, executors that
// are not type-erased, no locks on one thread, and one reused timer for each caller.

// Some Boost releases use std::exchange without including this.
#include <utility>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/channel.hpp>
#include <boost/asio/experimental/concurrent_channel.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/version.hpp>

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "bench.hpp"
#include "redis.hpp"

namespace bench::with_asio {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

using Executor = asio::io_context::executor_type;
using Task = asio::awaitable<void, Executor>;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;
using Socket = asio::ip::tcp::socket::rebind_executor<Executor>::other;
template <class T>
using ChannelOf = asio::experimental::channel<Executor, void(error_code, T)>;
using Channel = ChannelOf<Counter*>;
using SharedChannel = asio::experimental::concurrent_channel<Executor, void(error_code, Counter*)>;
constexpr asio::use_awaitable_t<Executor> awaited;

template <class Pool>
void fill(Pool& pool, Trial& trial) {
    for (Counter& counter : trial.counters) pool.try_send(error_code{}, &counter);
}

// Unless they are flattened, GCC passes each error_code through memory, in narrow stores and a wide
// load. That stalls the processor, and doubles the time of a warm acquire.

template <class Pool>
[[gnu::flatten]] void give_back(Pool& pool, Counter* counter) {
    pool.try_send(error_code{}, counter);
}

template <class Pool>
[[gnu::flatten]] Counter* try_acquire(Pool& pool) {
    Counter* counter = nullptr;
    pool.try_receive([&](error_code, Counter* received) { counter = received; });
    return counter;
}

template <class Pace, class Pool>
Task use(Executor, Pool& pool, Trial& trial) {
    for (Pace pace(trial); pace.next();) {
        Counter* counter = try_acquire(pool);
        if (!counter) counter = co_await pool.async_receive(awaited);
        pace.served();
        ++counter->uses;
        give_back(pool, counter);
    }
}

template <class Pace, class Pool>
Task hold(Executor executor, Pool& pool, Trial& trial) {
    for (Pace pace(trial); pace.next();) {
        Counter* counter = try_acquire(pool);
        if (!counter) counter = co_await pool.async_receive(awaited);
        pace.served();
        const auto uses = counter->uses;
        co_await asio::post(executor, awaited);
        counter->uses = uses + 1;
        give_back(pool, counter);
    }
}

template <class Pace>
Task hold_limited(Executor executor, Channel& pool, Trial& trial) {
    Timer timer(executor);
    asio::cancellation_signal cancel;
    for (Pace pace(trial); pace.next();) {
        Counter* counter = try_acquire(pool);
        if (!counter) {
            timer.expires_after(wait_limit);
            timer.async_wait([&cancel](error_code error) {
                if (!error) cancel.emit(asio::cancellation_type::all);
            });
            counter =
                co_await pool.async_receive(asio::bind_cancellation_slot(cancel.slot(), awaited));
            timer.cancel();
        }
        pace.served();
        const auto uses = counter->uses;
        co_await asio::post(executor, awaited);
        counter->uses = uses + 1;
        give_back(pool, counter);
    }
}

template <Task (*caller)(Executor, Channel&, Trial&)>
void on_one_thread(Trial& trial) {
    asio::io_context io(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
    const auto executor = io.get_executor();
    Channel pool(executor, pool_size);
    fill(pool, trial);
    for (int i = 0; i < trial.workload.callers; ++i) {
        asio::co_spawn(executor, caller(executor, pool, trial), asio::detached);
    }
    trial.time([&] { io.run(); });
}

template <Task (*caller)(Executor, SharedChannel&, Trial&)>
void on_two_threads(Trial& trial) {
    std::array<asio::io_context, 2> contexts{asio::io_context(1), asio::io_context(1)};
    SharedChannel pool(contexts[0].get_executor(), pool_size);
    fill(pool, trial);
    for (auto& io : contexts) {
        const auto executor = io.get_executor();
        for (int i = 0; i < trial.workload.callers / 2; ++i) {
            asio::co_spawn(executor, caller(executor, pool, trial), asio::detached);
        }
    }
    trial.time_threads(2, [&](std::size_t i) { contexts[i].run(); });
}

/// A counter stands for the socket of the same index. Both messages are too short to be split.
template <class Pace>
Task ask_redis(Channel& pool, std::vector<Socket>& sockets, Trial& trial) {
    std::array<char, pong.size()> reply{};
    for (Pace pace(trial); pace.next();) {
        Counter* counter = try_acquire(pool);
        if (!counter) counter = co_await pool.async_receive(awaited);
        pace.served();
        Socket& socket = sockets[static_cast<std::size_t>(counter - trial.counters.data())];
        socket.write_some(asio::buffer(ping));
        const auto size = co_await socket.async_read_some(asio::buffer(reply), awaited);
        if (std::string_view(reply.data(), size) == pong) ++counter->uses;
        give_back(pool, counter);
    }
}

template <class Pace>
void run_redis(Trial& trial) {
    asio::io_context io(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
    const auto executor = io.get_executor();
    std::vector<Socket> sockets;
    sockets.reserve(pool_size);
    for (int i = 0; i < pool_size; ++i) {
        sockets.emplace_back(executor, asio::ip::tcp::v4(), connect_to_redis(trial));
    }
    Channel pool(executor, pool_size);
    fill(pool, trial);
    for (int i = 0; i < trial.workload.callers; ++i) {
        // A caller that fails keeps its socket, and the others would wait for ever.
        asio::co_spawn(executor, ask_redis<Pace>(pool, sockets, trial),
                       [&io](const std::exception_ptr& error) {
                           if (error) io.stop();
                       });
    }
    trial.time([&] { io.run(); });
}

void run_thread_pool(Trial& trial) {
    asio::thread_pool threads(job_threads);
    const auto executor = threads.get_executor();
    trial.time([&] {
        for (Timed pace(trial); pace.next();) {
            asio::post(executor, [&trial] { trial.count_on_this_thread(); });
        }
        threads.join();
    });
}

/// Small enough never to allocate. An empty one tells a worker to end.
using Job = std::function<Task()>;

Task job(Executor executor, Counter* counter) {
    co_await asio::post(executor, awaited);
    ++counter->uses;
}

[[gnu::flatten]] bool try_take(ChannelOf<Job>& jobs, Job& next) {
    return jobs.try_receive([&](error_code, Job received) { next = std::move(received); });
}

template <class Items, class Item>
[[gnu::flatten]] bool try_give(Items& items, const Item& one) {
    return items.try_send(error_code{}, one);
}

Task work(ChannelOf<Job>& jobs) {
    for (;;) {
        Job next;
        if (!try_take(jobs, next)) next = co_await jobs.async_receive(awaited);
        if (!next) co_return;
        co_await next();
    }
}

Task feed(asio::io_context& io, ChannelOf<Job>& jobs, Trial& trial) {
    const Job one = [&io, &trial] { return job(io.get_executor(), trial.counters.data()); };
    for (Timed pace(trial); pace.next();) {
        if (!try_give(jobs, one)) co_await jobs.async_send(error_code{}, one, awaited);
    }
    const Job none;
    for (int i = 0; i < pool_size; ++i) co_await jobs.async_send(error_code{}, none, awaited);
}

void run_task_pool(Trial& trial) {
    asio::io_context io(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
    const auto executor = io.get_executor();
    ChannelOf<Job> jobs(executor, job_queue_size);
    for (int i = 0; i < pool_size; ++i) asio::co_spawn(executor, work(jobs), asio::detached);
    asio::co_spawn(executor, feed(io, jobs, trial), asio::detached);
    trial.time([&] { io.run(); });
}

template <class Items>
Task produce(Executor, Items& items, Trial& trial) {
    for (Timed pace(trial); pace.next();) {
        if (!try_give(items, trial.counters.data()))
            co_await items.async_send(error_code{}, trial.counters.data(), awaited);
    }
}

template <class Items>
Task consume(Executor, Items& items, Trial& trial) {
    for (Timed pace(trial); pace.next();) {
        Counter* counter = try_acquire(items);
        if (!counter) counter = co_await items.async_receive(awaited);
        ++counter->uses;
    }
}

template <class Items>
void run_channel(Trial& trial) {
    asio::io_context io(std::same_as<Items, Channel> ? BOOST_ASIO_CONCURRENCY_HINT_UNSAFE : 1);
    const auto executor = io.get_executor();
    Items items(executor, job_queue_size);
    asio::co_spawn(executor, produce(executor, items, trial), asio::detached);
    asio::co_spawn(executor, consume(executor, items, trial), asio::detached);
    trial.time([&] { io.run(); });
}

const Version version("asio", "Boost " BOOST_LIB_VERSION);

const Enter entered[] = {
    {"asio", warm, on_one_thread<use<Timed>>, on_one_thread<use<Watched>>},
    {"asio", hand_off, on_one_thread<hold<Timed>>, on_one_thread<hold<Watched>>},
    {"asio", two_threads, on_two_threads<hold<Timed>>, on_two_threads<hold<Watched>>},
    {"asio", contended, on_two_threads<use<Timed>>, on_two_threads<use<Watched>>},
    {"asio", timeout, on_one_thread<hold_limited<Timed>>, on_one_thread<hold_limited<Watched>>},
    {"asio", redis, run_redis<Timed>, run_redis<Watched>},
    {"asio", thread_pool, run_thread_pool},
    {"asio", task_pool, run_task_pool},
    {"asio", channel, run_channel<SharedChannel>},
    {"asio-no-lock", channel, run_channel<Channel>},
};

}  // namespace
}  // namespace bench::with_asio
