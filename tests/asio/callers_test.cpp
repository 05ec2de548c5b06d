// The work of `with` runs where its caller runs, and ends before its resource does.

#include <utility>

#include <lend/asio.hpp>
#include <lend/pool.hpp>

#include <boost/asio/experimental/awaitable_operators.hpp>

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "support/batching.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/outcome.hpp"
#include "support/threads.hpp"
#if !LEND_PORTABLE
#include "support/sockets.hpp"
#endif

namespace lend::test::caller_rules {

namespace asio = boost::asio;
using namespace std::chrono_literals;

enum class Caller : unsigned char { task, thread, strand, callback, host, resume_on, bare };

/// What the caller and its work share, with no lock.
struct Shared {
    void note() {
        ++steps;
        strayed += is_right_place() ? 0 : 1;
    }

    std::function<bool()> is_right_place;
    int steps = 0;
    int strayed = 0;
};

struct PlainWork {
    void operator()(int&) const { shared.note(), shared.note(); }
    Shared& shared;
};

/// A plain function, so that each kind of task is one type of work.
struct TaskWork {
    Task<> operator()(int&) const {
        shared.note();
        co_await wait();
        shared.note();
    }
    Shared& shared;
    Task<> (*wait)();
};

Task<> nap() { co_await sleep(1ms); }

Task<> read_socket() {
#if !LEND_PORTABLE
    std::array<int, 2> ends{};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    Socket ours = Socket::adopt(ends[0]);
    Socket theirs = Socket::adopt(ends[1]);
    const auto answer = [&theirs]() -> Task<> {
        co_await sleep(1ms);
        (co_await theirs.write_all("hello\n")).value();
    };
    std::get<0>(co_await all(ours.read_line(), answer())).value();
#endif
    co_return;
}

template <class Make>
Eager await_bare(Make& make, std::promise<bool>& done) {
    const auto result = co_await make();
    done.set_value(result.has_value());
}

template <class Make, class Post>
Eager await_and_resume_on(Make& make, Post post, std::promise<bool>& done) {
    const auto result = co_await make().resume_on(post);
    done.set_value(result.has_value());
}

/// Makes the call as that kind of caller would, and blocks until it has ended.
template <class Make>
bool call_as(Caller caller, Make make, Shared& shared, bool is_plain) {
    std::promise<bool> done;
    std::optional<Eager> coroutine;
    asio::thread_pool threads(caller == Caller::host ? 1 : 2);
    const auto strand = asio::make_strand(threads);
    const asio::any_io_executor executor = strand;
    shared.is_right_place = [&strand] { return strand.running_in_this_thread(); };
    const auto on_this_thread = [here = this_thread()] { return this_thread() == here; };
    const auto post = [&executor](auto f) { asio::post(executor, std::function<void()>(f)); };
    const auto report = [&done](const auto& result) { done.set_value(result.has_value()); };
    std::optional<HostExecutor> host;
    const auto await = [&]() -> asio::awaitable<void> { report(co_await make()); };

    switch (caller) {
        case Caller::task:
            shared.is_right_place = on_this_thread;
            return run(make()).has_value();
        case Caller::thread:
            shared.is_right_place = on_this_thread;
            return make().wait().has_value();
        case Caller::strand:
            asio::co_spawn(executor, await(), asio::detached);
            break;
        case Caller::callback:
            async_wait(make(), asio::bind_executor(executor, [&](const std::exception_ptr&,
                                                                 auto result) { report(result); }));
            break;
        case Caller::host:
            post([&] {
                host.emplace([&] { post([&] { host ? host->turn() : void(); }); });
                coroutine.emplace(await_bare(make, done));
            });
            break;
        case Caller::resume_on:
            post([&] { coroutine.emplace(await_and_resume_on(make, post, done)); });
            break;
        case Caller::bare:
            // Plain work may block, so it must be anywhere but there.
            shared.is_right_place = [is_plain, background = background_thread()] {
                return (this_thread() == background) != is_plain;
            };
            coroutine.emplace(await_bare(make, done));
    }
    const bool served = done.get_future().get();
    background_thread();  // which has so left the coroutine
    post([&host] { host.reset(); });
    threads.join();
    return served;
}

struct Pools {
    Pools() { balancer.add(pool); }

    Pool<int> pool = Pool<int>::of({.name = "one", .maximum = 1}, [] { return 0; });
    KeyedPool<int, int> keyed = KeyedPool<int, int>::of(1, 1, std::negate());
    Balancer<int> balancer;
};

template <class Work>
bool call_on(int kind, const Pools& pools, Caller caller, const Work& work) {
    const auto call = [&](auto make) {
        return call_as(caller, make, work.shared, std::is_same_v<Work, PlainWork>);
    };
    if (kind == 0) return call([&] { return pools.pool.with(work); });
    if (kind == 1) return call([&] { return pools.keyed.with(7, work); });
    return call([&] { return pools.balancer.with(work); });
}

TEST_CASE("the work of with runs where its caller runs") {
    using enum Caller;
    const Caller caller = GENERATE(task, thread, strand, callback, host, resume_on, bare);
    Task<> (*const wait)() = GENERATE(as<Task<> (*)()>(), nullptr, nap, read_socket);
    const int kind = GENERATE(0, 1, 2);
    const bool must_wait = GENERATE(false, true);
    CAPTURE(caller, wait == nap, wait == read_socket, kind, must_wait);

    const Pools pools;
    Lease<int> held =
        (kind == 1 ? pools.keyed.acquire(7).wait() : pools.pool.acquire().wait()).value();
    if (!must_wait) held.give_back();
    const std::jthread holder([&] {
        if (!must_wait) return;
        eventually([&] { return pools.pool.stats().waiting + pools.keyed.stats().waiting == 1; });
        held.give_back();
    });
    Shared shared;
    CHECK((wait == nullptr ? call_on(kind, pools, caller, PlainWork{shared})
                           : call_on(kind, pools, caller, TaskWork{shared, wait})));
    CHECK(shared.steps == 2);
    CHECK(shared.strayed == 0);
}

TEST_CASE("work does not begin for a coroutine that is destroyed after its runtime has halted") {
    const Pools pools;
    Lease<int> held = pools.pool.acquire().wait().value();
    Shared shared{[] { return true; }};
    const PlainWork work{shared};
    auto make = [&] { return pools.pool.with(work); };
    std::atomic<void*> posted = nullptr;
    std::promise<bool> done;
    Eager caller = await_and_resume_on(
        make, [&posted](std::coroutine_handle<> turn) { posted = turn.address(); }, done);
    held.give_back();
    REQUIRE(eventually([&] { return posted != nullptr; }));
    std::jthread([&caller] { caller.destroy(); }).join();
    std::coroutine_handle<>::from_address(posted).destroy();
    CHECK(shared.steps == 0);
    CHECK(pools.pool.idle_count() == 1);
}

using Frozen = asio::awaitable<Result<void>> (*)(int&);

asio::awaitable<void> wait_an_hour() {
    asio::steady_timer reply(co_await asio::this_coro::executor, 1h);
    co_await reply.async_wait(asio::use_awaitable);
}

asio::awaitable<Result<void>> gives_its_error(int&) { co_return co_await sleep(1h).within(2h); }

asio::awaitable<Result<void>> throws_its_error(int& server) {
    (co_await gives_its_error(server)).value();
    co_return Result<void>();
}

asio::awaitable<Result<void>> waits_for_two(int&) {
    using asio::experimental::awaitable_operators::operator&&;
    co_await (wait_an_hour() && wait_an_hour());
    co_return Result<void>();
}

TEST_CASE("a limit on work that is an Asio coroutine gives timed_out however that stops") {
    const Frozen work = GENERATE(as<Frozen>(), gives_its_error, throws_its_error, waits_for_two);
    asio::io_context io;
    const auto pool =
        Pool<int>::of({.fail_fast_after = 1, .backoff = 1h, .max_backoff = 1h}, [] { return 0; });
    std::future ended =
        async_wait(pool.with(work).within(200ms), asio::bind_executor(io, asio::use_future));
    io.run();
    CHECK(outcome(ended.get()) == Errc::timed_out);
    CHECK(outcome(pool.acquire().wait()) == Errc::unavailable);
}

#if !LEND_PORTABLE
/// Awaits so many replies on each of eight strands, and gives how many came.
int read_sockets(asio::io_context& io, int threads, int rounds) {
    std::atomic<int> replies = 0;
    const auto read = [&]() -> Task<> {
        for (int round = 0; round < rounds; ++round, ++replies) co_await read_socket();
    };
    for (int i = 0; i < 8; ++i) {
        async_wait(read().within(patience / 2),
                   asio::bind_executor(asio::make_strand(io), asio::detached));
    }
    io.restart();
    {
        std::vector<std::jthread> runners(static_cast<std::size_t>(threads - 1));
        for (std::jthread& runner : runners) runner = std::jthread([&io] { io.run(); });
        io.run();
    }
    return replies;
}

TEST_CASE("sockets are read on a context that four threads run") {
    asio::io_context io;
    CHECK(read_sockets(io, 4, 200) == 1600);
}

TEST_CASE("a forked child reads sockets on its parent's context while the parent does") {
    asio::io_context io;
    REQUIRE(read_sockets(io, 1, 1) == 8);
    io.notify_fork(asio::io_context::fork_prepare);
    const pid_t child = ::fork();
    io.notify_fork(child == 0 ? asio::io_context::fork_child : asio::io_context::fork_parent);
    const int replies = read_sockets(io, 1, 100);
    if (child == 0) ::_exit(replies == 800 ? 0 : 1);
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK((replies == 800 && status == 0));
}
#endif

TEST_CASE("wait throws if it needs a lease whose work stands still on a context") {
    const bool drains = GENERATE(false, true);
    asio::io_context io;
    const Pools pools;
    const auto work = [&io, drains](int&) -> Task<> {
        io.stop();
        co_await sleep(drains ? forever : Duration(1ms));
    };
    async_wait(pools.pool.with(work), asio::bind_executor(io, asio::detached));
    io.run();
    if (drains) {
        CHECK_THROWS_AS(pools.pool.drain().wait(), std::logic_error);
        CHECK_THROWS_AS(run(pools.pool.drain()), std::logic_error);
        CHECK(outcome(run(pools.pool.drain().within(1ms))) == Errc::timed_out);
        CHECK(outcome(pools.pool.drain().within(1100ms).wait()) == Errc::timed_out);
    } else {
        CHECK_THROWS_AS(pools.pool.acquire().wait(), std::logic_error);
    }
}

using Connection = std::shared_ptr<int>;

asio::awaitable<void> stop_in_mid_request(asio::io_context& io) {
    asio::steady_timer reply(io, 1h);
    io.stop();
    co_await reply.async_wait(asio::use_awaitable);
}

TEST_CASE("after a context has stopped a resource outlives its work and goes before the context") {
    const bool has_home = GENERATE(false, true);
    CAPTURE(has_home);
    std::weak_ptr<int> connection;
    bool could_roll_back = false;
    {
        asio::io_context io;
        AsioExecutor home(io.get_executor());
        const auto pool = Pool<Connection>::of({.home = has_home ? &home : nullptr},
                                               [] { return std::make_shared<int>(); });
        const auto work = [&](Connection& db) -> asio::awaitable<void> {
            connection = db;
            const std::shared_ptr<void> transaction(
                nullptr, [&](void*) { could_roll_back = !connection.expired(); });
            co_await stop_in_mid_request(io);
        };
        async_wait(pool.with(work), asio::bind_executor(io, asio::detached));
        io.run();
    }
    CHECK(could_roll_back);
    CHECK(connection.expired());
}

TEST_CASE("a resource whose close is awaitable does not outlive a context that has stopped") {
    std::weak_ptr<int> connection;
    {
        asio::io_context io;
        AsioExecutor home(io.get_executor());
        const auto pool = Pool<Connection>::of(
            {.home = &home}, {.open = [] { return std::make_shared<int>(); },
                              .close = [](Connection&) -> Task<> { co_await sleep(1h); }});
        const auto session = [&]() -> asio::awaitable<void> {
            auto lease = co_await pool.acquire();
            connection = lease->resource();
            co_await stop_in_mid_request(io);
        };
        asio::co_spawn(io, session(), asio::detached);
        io.run();
        CHECK(!connection.expired());
    }
    CHECK(connection.expired());
}

TEST_CASE("Asio's coroutines share a batcher with a scheduler and a plain thread") {
    const bool names_home = GENERATE(false, true);
    asio::thread_pool threads(2);
    AsioExecutor home(threads.get_executor());
    const auto [pool, record] = slow_pool(4, 100us, names_home ? &home : nullptr);
    Speller speller(pool);
    const auto keep_calling = [&speller]() -> asio::awaitable<void> {
        for (int i = 0; i < 100; ++i) {
            const int number = speller.next();
            const Result<std::string> reply = co_await speller.call(number);
            speller.judge(number, reply);
        }
    };
    for (int i = 0; i < 8; ++i)
        asio::co_spawn(asio::make_strand(threads), keep_calling, asio::detached);
    std::thread other(
        [&speller] { run(all(speller.keep_calling(100), speller.keep_calling(100))); });
    for (int i = 0; i < 100; ++i) {
        const int number = speller.next();
        speller.judge(number, speller.call(number).wait());
    }
    other.join();
    CHECK(eventually([&speller] { return speller.right + speller.wrong == 1100; }));
    CHECK(speller.wrong == 0);
    CHECK(outcome(pool.drain().within(patience).wait()) == success);
}

}  // namespace lend::test::caller_rules
