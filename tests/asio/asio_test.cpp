// Builds against Boost.Asio, or against standalone Asio where ASIO_STANDALONE is defined.

#include <lend/asio.hpp>
#include <lend/sync.hpp>
#include <lend/workers/task_pool.hpp>

#ifdef ASIO_STANDALONE
#include <asio/experimental/awaitable_operators.hpp>
#else
#include <boost/asio/experimental/awaitable_operators.hpp>
#endif
#if LEND_DETAIL_ASIO_VERSION < 102400
#include <asio/experimental/deferred.hpp>
#endif

#include <array>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/counting.hpp"
#include "support/stack.hpp"
#include "support/threads.hpp"

// Elsewhere Asio takes its own memory from `operator new` too.
#if defined(__GLIBC__) && !defined(LEND_TEST_SANITIZED)
#define LEND_TEST_COUNTS_NEW
#endif

namespace lend::test::on_asio {

namespace net = detail::net;
using net::awaitable;
using net::use_awaitable;
using net::experimental::awaitable_operators::operator||;
#if LEND_DETAIL_ASIO_VERSION < 102400
using net::experimental::deferred;
#else
using net::deferred;
#endif
using Error = std::exception_ptr;

void spawn(const net::any_io_executor& executor, awaitable<void> body) {
    net::co_spawn(executor, std::move(body), [](const Error& error) {
        if (error) std::rethrow_exception(error);
    });
}

awaitable<void> pause(std::chrono::milliseconds span) {
    net::steady_timer timer(co_await net::this_coro::executor, span);
    co_await timer.async_wait(use_awaitable);
}

awaitable<Counted> open_one(std::shared_ptr<Record> record, std::chrono::milliseconds span) {
    Counted resource(std::move(record));
    co_await pause(span);
    co_return std::move(resource).finish_opening().value();
}

Rig asio_pool(net::io_context& io, Executor& home, int maximum, std::chrono::milliseconds span) {
    auto record = std::make_shared<Record>();
    const auto open = [record, span, executor = io.get_executor()] {
        return from_asio(executor, open_one(record, span));
    };
    return {CountingPool::of({.maximum = maximum, .home = &home}, open), record};
}

/// A context, a home on it and a pool of one, whose resource is idle.
struct Fixture {
    Fixture() {
        async_wait(pool.acquire(), [](const Error&, Acquired lease) { lease->give_back(); });
        run();
    }

    /// Fails unless the context runs out of work.
    void run() {
        io.run_for(patience);
        REQUIRE(io.stopped());
        io.restart();
    }

    void run(awaitable<void> body) {
        spawn(io.get_executor(), std::move(body));
        run();
    }

    net::io_context io;
    AsioExecutor home{io.get_executor()};
    Rig rig = asio_pool(io, home, 1, 0ms);
    CountingPool& pool = rig.pool;
};

/// What a callback was given.
template <class T>
struct Answer {
    auto callback() {
        return [this](const Error& its_error, T its_value) {
            error = its_error;
            value.emplace(std::move(its_value));
            given = true;
        };
    }

    auto on(const net::any_io_executor& executor, net::cancellation_slot slot = {}) {
        return net::bind_cancellation_slot(slot, net::bind_executor(executor, callback()));
    }

    Error error;
    std::optional<T> value;
    std::atomic<bool> given = false;
};

awaitable<void> borrow_often(CountingPool pool, int times) {
    while (times-- > 0) {
        auto lease = co_await async_wait(pool.acquire(), use_awaitable);
        ++lease.value().resource().uses;
        lease->give_back();
    }
}

TEST_CASE("a pool homed on Asio opens and times out without starting a thread") {
    const auto threads = thread_count();
    Fixture f;
    f.pool.invalidate();
    std::thread::id opener;
    f.rig.record->on_open = [&] { opener = this_thread(); };
    const auto body = [&]() -> awaitable<void> {
        auto first = co_await async_wait(f.pool.acquire(), use_awaitable);
        auto second = co_await async_wait(f.pool.acquire().within(1ms), use_awaitable);
        CHECK(id_of(first) == 2);
        CHECK(outcome(second) == Errc::timed_out);
    };
    f.run(body());
    CHECK(opener == this_thread());
    CHECK(thread_count() == threads);
}

TEST_CASE("a callback never runs inside async_wait even when the result is ready") {
    Fixture f;
    Answer<Acquired> answer;
    net::post(f.io, [&] {
        SECTION("with an executor") {
            async_wait(f.pool.acquire(), answer.on(f.io.get_executor()));
        }
        SECTION("with none") { async_wait(f.pool.acquire(), answer.callback()); }
#if LEND_DETAIL_ASIO_VERSION >= 102600
        SECTION("type-erased") {
            using Erased = net::any_completion_handler<void(Error, Acquired)>;
            async_wait(f.pool.acquire(), Erased(answer.on(f.io.get_executor())));
        }
#endif
        CHECK(!answer.given);
    });
    f.run();
    CHECK(id_of(answer.value.value()) == 1);
}

TEST_CASE("a grant goes to the handler's executor though the pool's home never runs") {
    const bool is_limited = GENERATE(false, true);
    net::io_context idle;
    AsioExecutor home(idle.get_executor());
    const auto pool = Pool<int>::of({.maximum = 1, .home = &home}, [] { return 7; });
    auto held = pool.acquire().wait();

    net::io_context io;
    int got = 0;
    auto take =
        net::bind_executor(io, [&](const Error&, auto lease) { got = lease.value().resource(); });
    is_limited ? async_wait(pool.acquire().within(1h), take) : async_wait(pool.acquire(), take);
    const std::jthread giver([&] { held->give_back(); });
    io.run_for(patience);
    CHECK(got == 7);
    CHECK(io.stopped());  // so the limit has left no timer behind
}

TEST_CASE("limits on one context pass in their own order and start no thread") {
    const auto threads = thread_count();
    net::io_context io;
    Permits permits(1);
    auto held = permits.try_acquire();
    std::string trace;
    const auto wait = [&](char letter, Duration limit) {
        async_wait(permits.acquire().within(limit),
                   net::bind_executor(io, [&, letter](const Error&, const Result<Permit>& permit) {
                       trace += outcome(permit) == Errc::timed_out ? letter : '+';
                       if (letter == 'c') held.reset();
                   }));
    };
    wait('d', 1h);
    wait('a', 0s);
    wait('b', 2ms);
    wait('c', 30ms);
    io.run_for(patience);
    CHECK(trace == "abc+");
    CHECK(io.stopped());
    CHECK(thread_count() == threads);
}

TEST_CASE("a cancelled wait leaves its queue at once") {
    net::io_context io;
    Channel<int> channel(1);
    REQUIRE(channel.try_send(1));
    net::cancellation_signal signal;
    Answer<Result<void>> sent;
    int item = 2;
    async_wait(channel.send(item), sent.on(io.get_executor(), signal.slot()));
    signal.emit(net::cancellation_type::total);
    CHECK(channel.try_receive() == 1);
    CHECK(!channel.try_receive());
    io.run();
    CHECK(outcome(sent.value.value()) == Errc::cancelled);
}

TEST_CASE("a context ends in constant stack however many waits a grant passes through") {
    Permits permits(1);
    auto held = permits.try_acquire();
    StackSpread stack;
    {
        net::io_context io;
        // lend's service is then older than that of strands, which so ends first.
        async_wait(permits.acquire(2), net::bind_executor(io, [](auto&&...) {}));
        for (int i = 0; i < 5000; ++i) {
            const std::shared_ptr<void> sampler(nullptr, [&stack](void*) { stack.sample(); });
            async_wait(permits.acquire(),
                       net::bind_executor(net::make_strand(io), [sampler](auto&&...) {}));
        }
        held.reset();
    }
    CHECK(stack.bytes() < StackSpread::constant);
    CHECK(permits.available() == 1);
}

TEST_CASE("a pool's acquire_timeout limits a handler's wait") {
    net::io_context io;
    const auto pool = Pool<int>::of({.maximum = 1, .acquire_timeout = 1ms}, [] { return 7; });
    const auto held = pool.acquire().wait();
    Answer<Result<Lease<int>, PoolError<std::error_code>>> late;
    async_wait(pool.acquire(), late.on(io.get_executor()));
    io.run_for(patience);
    CHECK(outcome(late.value.value()) == Errc::timed_out);
    CHECK(pool.stats().timeouts == 1);
}

TEST_CASE("a handler that is woken to open runs the plain hook on its own executor") {
    net::io_context io;
    const Rig rig = counting_pool(1);
    auto held = rig.pool.acquire().wait();
    std::thread::id opener;
    rig.record->on_open = [&] { opener = this_thread(); };
    Answer<Acquired> answer;
    async_wait(rig.pool.acquire(), answer.on(io.get_executor()));
    std::jthread([&] { held->discard(); }).join();
    io.run_for(patience);
    CHECK(id_of(answer.value.value()) == 2);
    CHECK(opener == this_thread());
}

#ifdef LEND_TEST_COUNTS_NEW
thread_local long news = 0;

TEST_CASE("a coroutine's acquires allocate nothing in a steady state") {
    const int callers = GENERATE(1, 20);
    const bool is_limited = GENERATE(false, true);
    Fixture f;
    std::vector<long> counts;
    counts.reserve(100);
    const auto caller = [&]() -> awaitable<void> {
        while (counts.size() < 100) {
            auto lease = co_await async_wait(f.pool.acquire().within(is_limited ? 1h : forever),
                                             use_awaitable);
            co_await net::post(f.io, use_awaitable);
            lease.value().give_back();
            counts.push_back(news);
        }
    };
    for (int i = 0; i < callers; ++i) spawn(f.io.get_executor(), caller());
    f.run();
    CHECK(counts.at(99) == counts.at(49));
}
#endif

struct Usage {
    int taken = 0;
    int out = 0;
};

template <class T>
struct CountingAllocator {
    using value_type = T;

    explicit CountingAllocator(Usage& its_usage) : usage(&its_usage) {}
    template <class U>
    CountingAllocator(const CountingAllocator<U>& other) : usage(other.usage) {}

    T* allocate(std::size_t count) {
        ++usage->taken, ++usage->out;
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T* memory, std::size_t count) {
        --usage->out;
        std::allocator<T>().deallocate(memory, count);
    }
    bool operator==(const CountingAllocator&) const = default;

    Usage* usage;
};

TEST_CASE("a wait uses its handler's allocator and frees all before the handler runs") {
    Fixture f;
    Usage usage;
    int out_in_handler = -1;
    auto token = net::bind_allocator(
        CountingAllocator<char>(usage),
        net::bind_executor(f.io, [&](auto&&...) { out_in_handler = usage.out; }));
    SECTION("warm") { async_wait(f.pool.acquire(), token); }
    SECTION("queued") {
        auto held = f.pool.try_acquire();
        async_wait(f.pool.acquire().within(1h), token);
        CHECK(usage.out == 1);
        held->give_back();
    }
    SECTION("a task") { async_wait(on(f.home, yield()), token); }
    f.run();
    CHECK(usage.taken > 0);
    CHECK(out_in_handler == 0);
}

#if LEND_DETAIL_ASIO_VERSION >= 102600
TEST_CASE("a context that ends destroys a type-erased handler that waits") {
    const Rig rig = counting_pool(1);
    auto held = rig.pool.acquire().wait();
    const auto alive = std::make_shared<int>();
    {
        net::io_context io;
        const auto wait_on = [&](const auto& executor) {
            using Erased = net::any_completion_handler<void(Error, Acquired)>;
            const auto handler = net::bind_executor(executor, [alive](auto&&...) {});
            async_wait(rig.pool.acquire(), Erased(handler));
            async_wait(sleep(1h), net::any_completion_handler<void(Error)>(handler));
        };
        const net::any_io_executor any = io.get_executor();
        wait_on(io.get_executor());
        wait_on(any);
        wait_on(net::make_strand(io));
        wait_on(net::make_strand(any));
        wait_on(net::prefer(any, net::execution::outstanding_work.tracked));
    }
    CHECK(alive.use_count() == 1);
    held->give_back();
    CHECK(rig.pool.idle_count() == 1);
}
#endif

TEST_CASE("a context ends while another thread grants its waits") {
    const Rig rig = counting_pool(1);
    for (int round = 0; round < 200; ++round) {
        auto held = rig.pool.acquire().wait();
        net::cancellation_signal signal;
        auto io = std::make_unique<net::io_context>();
        spawn(io->get_executor(), borrow_often(rig.pool, 1));
        io->poll();
        async_wait(rig.pool.acquire().within(1h),
                   net::bind_cancellation_slot(
                       signal.slot(), net::bind_executor(net::make_strand(*io), [](auto&&...) {})));
        const std::jthread giver([&] { held->give_back(); });
        io.reset();
        signal.emit(net::cancellation_type::terminal);
    }
    CHECK(rig.pool.idle_count() == 1);
    CHECK(rig.record->opens == 1);
}

#if LEND_DETAIL_ASIO_VERSION >= 102400
TEST_CASE("an Asio coroutine awaits a lend wait as it stands") {
    Fixture f;
    const auto body = [&]() -> awaitable<void> {
        auto first = co_await f.pool.acquire();
        const auto second = co_await f.pool.acquire().within(1ms);
        CHECK(id_of(first) == 1);
        CHECK(outcome(second) == Errc::timed_out);
        first->give_back();
        const auto id = co_await f.pool.with([](Counted& resource) { return resource.id; });
        CHECK(id.value() == 1);
        const int value = co_await on(f.home, value_after(1ms, 7));
        CHECK(value == 7);
    };
    f.run(body());
}
#endif

template <class Executor>
awaitable<int, Executor> value_on(std::chrono::milliseconds span) {
    net::steady_timer timer(co_await net::this_coro::executor, span);
    co_await timer.async_wait(net::use_awaitable_t<Executor>());
    co_return 7;
}

template <class Executor>
void serve_with_asio_hooks() {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    auto open_time = 1h + 0ms;
    int resets = 0;
    const auto pool = Pool<int>::of(
        {.maximum = 1, .open_timeout = 1ms, .home = &home},
        {.open = [&] { return value_on<Executor>(open_time); },
         .reset = [&](int&) -> awaitable<bool, Executor> { co_return ++resets > 0; }});
    const auto body = [&]() -> Task<int> {
        const auto late = co_await pool.acquire();
        CHECK(outcome(late) == Errc::timed_out);
        open_time = 0ms;
        pool.reconfigure([](PoolOptions& options) { options.open_timeout = forever; });
        const auto work = [](int&) { return value_on<Executor>(0ms); };
        const auto done = co_await pool.with(work);
        co_return done.value();
    };
    Answer<int> answer;
    async_wait(on(home, body()), answer.on(io.get_executor()));
    io.run_for(patience);
    CHECK(answer.value == 7);
    CHECK(resets == 1);
}

TEST_CASE("hooks and work may be Asio coroutines of any executor type") {
    serve_with_asio_hooks<net::any_io_executor>();
    serve_with_asio_hooks<net::io_context::executor_type>();
    serve_with_asio_hooks<net::strand<net::io_context::executor_type>>();
}

TEST_CASE("a balancer does an Asio caller's work at the home of its pools") {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    const Balancer<int> servers;
    servers.add(Pool<int>::of({.name = "only", .home = &home}, [] { return 0; }));
    const auto work = [&](int&) { return io.get_executor().running_in_this_thread(); };
    Answer<Result<bool, PoolError<>>> answer;
    async_wait(servers.with(work), answer.on(io.get_executor()));
    io.run_for(patience);
    CHECK(answer.value.value().value());
}

TEST_CASE("an Asio caller goes through a balancer of confined pools and past one that hangs") {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    const Balancer<int> servers;
    for (const int tier : {0, 1}) {
        const auto open = [tier] { return value_after(tier == 0 ? forever : 0ms, tier); };
        servers.add(
            Pool<int>::of({.name = std::to_string(tier), .home = &home, .confined = true}, open),
            {.tier = tier});
    }
    Answer<Result<Lease<int>, PoolError<>>> answer;
    async_wait(servers.acquire(), answer.on(io.get_executor()));
    while (!answer.value) REQUIRE(io.run_one_for(patience) > 0);
    CHECK(answer.value->value().resource() == 1);
}

TEST_CASE("a balancer fails over though the context of a former member has stopped") {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    const Balancer<int> servers;
    servers.add(Pool<int>::of({.name = "former", .home = &home}, [] { return 0; }));
    io.run();
    servers.remove("former");
    for (const int tier : {0, 1}) {
        const auto open = [tier] { return value_after(tier == 0 ? forever : 0ms, tier); };
        servers.add(Pool<int>::of({.name = std::to_string(tier)}, open), {.tier = tier});
    }
    CHECK(run(servers.acquire().within(patience)).value().resource() == 1);
}

TEST_CASE("an Asio hook with no executor that fits says what to write") {
    const auto open = [] { return value_on<net::io_context::executor_type>(0ms); };
    net::thread_pool threads(1);
    AsioExecutor other_kind(threads.get_executor());
    Executor* const home = GENERATE(false, true) ? &other_kind : nullptr;
    const auto pool = Pool<int>::of({.maximum = 1, .home = home}, open);
    const auto acquire = [&]() -> Task<> { static_cast<void>(co_await pool.acquire()); };
    const std::string text = run(thrown_by<std::logic_error>(acquire()));
    CHECK(text.find("write lend::from_asio(executor, awaitable)") != std::string::npos);
}

TEST_CASE("a deferred wait starts only once it has a token") {
    Fixture f;
    auto later = async_wait(f.pool.acquire(), deferred);
    f.run();
    CHECK(f.pool.idle_count() == 1);
    Answer<Acquired> answer;
    std::move(later)(answer.on(f.io.get_executor()));
    f.run();
    CHECK(id_of(answer.value.value()) == 1);
}

TEST_CASE("a future gives a task's value or its exception") {
    CHECK(async_wait(value_after(1ms, 7), net::use_future).get() == 7);
    // Not its text: ThreadSanitizer cannot see the standard library count an exception's owners.
    CHECK_THROWS_AS(async_wait(throw_after(0s, "no"), net::use_future).get(), std::runtime_error);
}

TEST_CASE("a wait that runs elsewhere keeps the context running and completes on its strand") {
    net::io_context io;
    const auto strand = net::make_strand(io);
    bool on_strand = false;
    async_wait(sleep(1ms), net::bind_executor(strand, [&](const Error& error) {
                   on_strand = !error && strand.running_in_this_thread();
               }));
    io.run();
    CHECK(on_strand);
}

TEST_CASE("an exception from an Asio open reaches the Asio caller") {
    Fixture f;
    f.pool.invalidate();
    f.rig.record->on_open = [] { throw std::runtime_error("no route"); };
    CHECK_THROWS_WITH(f.run(borrow_often(f.pool, 1)), "no route");
}

TEST_CASE("every kind of cancellation ends a queued wait and passes a late grant on") {
    using enum net::cancellation_type;
    const auto kind = GENERATE(terminal, partial, total);
    const bool is_granted = GENERATE(false, true);
    Fixture f;
    auto held = f.pool.try_acquire();
    net::cancellation_signal signal;
    Answer<Acquired> cancelled;
    Answer<Acquired> next;
    async_wait(f.pool.acquire(), cancelled.on(f.io.get_executor(), signal.slot()));
    async_wait(f.pool.acquire(), next.on(f.io.get_executor()));
    f.io.poll();

    if (is_granted) held->give_back();
    signal.emit(kind);
    held->give_back();
    f.run();

    CHECK(outcome(cancelled.value.value()) == Errc::cancelled);
    CHECK(id_of(next.value.value()) == 1);
}

Task<int> stuck(std::string& trace) {
    co_await hang(trace, 't');
    co_return 1;
}

TEST_CASE("only terminal cancellation unwinds a task and it gives operation_aborted") {
    Fixture f;
    std::string trace;
    net::cancellation_signal signal;
    Answer<int> answer;
    async_wait(on(f.home, stuck(trace)), answer.on(f.io.get_executor(), signal.slot()));
    f.io.poll();
    signal.emit(net::cancellation_type::partial);
    f.io.poll();
    CHECK(trace.empty());

    signal.emit(net::cancellation_type::terminal);
    f.run();
    CHECK(trace == "t");
    REQUIRE(answer.error);
    CHECK_THROWS_AS(std::rethrow_exception(answer.error), detail::NetError);
}

TEST_CASE("a callback with no executor may be cancelled while it completes") {
    Permits permits(1);
    for (int round = 0; round < 200; ++round) {
        net::cancellation_signal signal;
        Answer<Result<Permit>> answer;
        async_wait(permits.acquire(),
                   net::bind_cancellation_slot(signal.slot(), answer.callback()));
        signal.emit(net::cancellation_type::terminal);
        REQUIRE(eventually([&] { return answer.given.load(); }));
    }
    CHECK(permits.available() == 1);
}

awaitable<void> nothing() { co_return; }

TEST_CASE("a lease that loses a race is passed on unharmed") {
    Fixture f;
    const auto body = [&]() -> awaitable<void> {
        const auto race = co_await (nothing() || async_wait(f.pool.acquire(), use_awaitable));
        CHECK(race.index() == 0);
        // What `||` does with a result that came second.
        static_cast<void>(co_await async_wait(f.pool.acquire(), use_awaitable));
        static_cast<void>(co_await async_wait(on(f.home, f.pool.acquire()), use_awaitable));
        CHECK(f.rig.record->drops == 0);

        auto used = co_await async_wait(f.pool.acquire(), use_awaitable);
        CHECK(id_of(used) == 1);
    };
    f.run(body());
    CHECK(f.rig.record->drops == 1);
}

TEST_CASE("an item that loses a race stays in its channel") {
    Fixture f;
    Channel<int> channel(1);
    REQUIRE(channel.try_send(7));
    const auto body = [&]() -> awaitable<void> {
        const auto race = co_await (nothing() || async_wait(channel.receive(), use_awaitable));
        CHECK(race.index() == 0);
    };
    f.run(body());
    CHECK(channel.try_receive() == 7);
}

#if LEND_DETAIL_ASIO_VERSION >= 103100
TEST_CASE("cancel_after ends a wait and harms no resource") {
    Fixture f;
    net::steady_timer timer(f.io);
    const auto body = [&]() -> awaitable<void> {
        auto held = f.pool.try_acquire();
        auto late =
            co_await async_wait(f.pool.acquire(), net::cancel_after(timer, 1ms, use_awaitable));
        CHECK(outcome(late) == Errc::cancelled);
        held->give_back();
        static_cast<void>(
            co_await async_wait(f.pool.acquire(), net::cancel_after(timer, 0ms, use_awaitable)));
    };
    f.run(body());
    CHECK(f.pool.idle_count() == 1);
    CHECK(f.rig.record->drops == 0);
}
#endif

TEST_CASE("cancelling a task cancels its Asio coroutine and waits for it") {
    net::thread_pool threads(2);
    const auto record = std::make_shared<Record>();
    const auto late = run(from_asio(threads.get_executor(), open_one(record, 1h)).within(1ms));
    CHECK(outcome(late) == Errc::timed_out);
    CHECK(record->alive == 0);
    CHECK(run(from_asio(threads.get_executor(), open_one(record, 0ms))).id == 1);
}

Task<int> call_asio(net::io_context& io, std::shared_ptr<Record> record) {
    co_return (co_await from_asio(io.get_executor(), open_one(record, 1h))).id;
}

Eager note_failure(Task<int> task, std::string& text) {
    text = co_await thrown_by<std::system_error>(std::move(task));
}

TEST_CASE("a task outlives the context of the Asio coroutine that it awaits") {
    auto io = std::make_unique<net::io_context>();
    const auto record = std::make_shared<Record>();
    std::string text;
    const auto body = [&]() -> Task<> {
        const Eager caller = note_failure(call_asio(*io, record), text);
        io->poll();
        io.reset();
        co_await settle();
    };
    run(body());
    CHECK(text.starts_with("lend::from_asio: the context ended"));
    CHECK(record->alive == 0);
}

TEST_CASE("a context ends while its handler waits for a task that waits for it") {
    const auto record = std::make_shared<Record>();
    Answer<int> answer;
    {
        net::io_context io;
        // Services end newest first, so this makes the timers outlast lend's.
        static_cast<void>(net::steady_timer(net::make_strand(io)));
        async_wait(call_asio(io, record), answer.on(io.get_executor()));
        while (record->alive == 0) io.run_one();
    }
    CHECK(!answer.given);
    CHECK(record->alive == 0);
}

awaitable<void> sleep_at(Executor& home) {
    co_await async_wait(on(home, sleep(forever)), use_awaitable);
}

/// A context that lend has used before anyone has made a strand. Services end newest first.
std::unique_ptr<net::io_context> context_that_lend_used_first() {
    auto io = std::make_unique<net::io_context>();
    async_wait(sleep(0ms), net::bind_executor(*io, [](const Error&) {}));
    io->run();
    io->restart();
    return io;
}

TEST_CASE("a context ends while a home and a coroutine on a strand wait for each other") {
    auto io = context_that_lend_used_first();
    AsioExecutor home(io->get_executor());
    Answer<Result<void>> answer;
    async_wait(on(home, from_asio(io->get_executor(), sleep_at(home))).within(patience),
               answer.on(io->get_executor()));
    io->poll();
    io.reset();
    CHECK(!answer.given);
}

TEST_CASE("a context ends while a coroutine waits on an executor that it owns") {
    auto io = context_that_lend_used_first();
    const auto record = std::make_shared<Record>();
    const auto body = [&]() -> awaitable<void> {
        const Counted local(record);
        AsioExecutor home(io->get_executor());
        co_await sleep_at(home);
    };
    spawn(net::make_strand(*io), body());
    io->poll();
    CHECK(record->alive == 1);
    io.reset();
    CHECK(record->alive == 0);
}

/// Calls a function while its context is being destroyed.
struct Shutdown final : net::execution_context::service {
    using key_type = Shutdown;
    static inline net::execution_context::id id;

    explicit Shutdown(net::execution_context& context) : service(context) {}
    // Newer versions of Asio call this twice.
    void shutdown() override {
        std::exchange(call, [] {})();
    }

    std::function<void()> call;
};

TEST_CASE("nothing is posted to a strand that has ended, where another thread could lose it") {
    const Rig rig = counting_pool(1);
    auto held = rig.pool.acquire().wait();
    auto io = context_that_lend_used_first();
    const auto owned = std::make_shared<int>();
    net::use_service<Shutdown>(*io).call = [&] {
        held->give_back();
        CHECK(owned.use_count() == 2);  // such a strand would have destroyed the handler
    };
    async_wait(rig.pool.acquire(),
               net::bind_executor(net::make_strand(*io), [owned](const Error&, Acquired) {}));
    io.reset();
    CHECK(owned.use_count() == 1);
    CHECK(rig.pool.idle_count() == 1);
}

Task<> hold(std::shared_ptr<Record> record, std::chrono::milliseconds time_to_unwind) {
    const Counted local(std::move(record));
    const detail::OnExit dawdle([=] { std::this_thread::sleep_for(time_to_unwind); });
    co_await sleep(forever);
}

Task<> own_a_home(net::any_io_executor executor, std::shared_ptr<Record> record) {
    AsioExecutor home(std::exchange(executor, nullptr));
    async_wait(on(home, hold(record, 20ms)), [](const Error&) {});
    co_await on(home, sleep(forever));
}

TEST_CASE("an executor is destroyed on one thread while its context ends it on another") {
    const auto record = std::make_shared<Record>();
    auto io = std::make_unique<net::io_context>();
    async_wait(own_a_home(io->get_executor(), record),
               net::bind_executor(*io, [](const Error&) {}));
    while (record->alive == 0) io->run_one();
    io.reset();
    CHECK(record->alive == 0);
}

TEST_CASE("a context ends while a waiting coroutine owns a job that waits for that context") {
    const Rig rig = counting_pool(1);
    const auto held = rig.pool.acquire().wait();
    const auto record = std::make_shared<Record>();
    auto io = std::make_unique<net::io_context>();
    static_cast<void>(net::steady_timer(*io));  // so the timers outlast lend's service
    const TaskPoolOptions quiet{.on_error = [](const Error&) {}};
    const auto job = [&]() -> Task<> { co_await call_asio(*io, record); };
    const auto body = [&]() -> awaitable<void> {
        TaskPool tasks(quiet);
        (co_await async_wait(tasks.exec(job), use_awaitable)).value();
        static_cast<void>(co_await async_wait(rig.pool.acquire(), use_awaitable));
    };
    spawn(net::make_strand(*io), body());
    while (record->alive == 0 || rig.pool.stats().waiting == 0) io->run_one();
    io.reset();
    CHECK(record->alive == 0);
    CHECK(rig.pool.stats().waiting == 0);
}

TEST_CASE("a context destroys the handlers in queues before it ends the homes") {
    Channel<int> channel(1);
    auto io = std::make_unique<net::io_context>();
    AsioExecutor home(io->get_executor());
    // It stands for a lease, which a task may be waiting for and which needs its pool's home.
    auto owned = std::make_shared<int>();
    const std::weak_ptr<int> watched = owned;
    async_wait(channel.receive(),
               net::bind_executor(*io, [kept = std::move(owned)](const Error&, Result<int>) {}));
    std::optional<bool> was_destroyed;
    const auto watch = [&]() -> Task<> {
        const detail::OnExit note([&] { was_destroyed = watched.expired(); });
        co_await sleep(forever);
    };
    async_wait(on(home, watch()), net::bind_executor(*io, [](const Error&) {}));
    io->poll();
    io.reset();
    CHECK(was_destroyed == true);
}

TEST_CASE("a task may poll its context while one of its executor's timers is due") {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    std::string trace;
    async_wait(on(home, sleep(20ms)), net::bind_executor(io, [&](const Error&) { trace += 's'; }));
    const auto poll_late = [&] {
        std::this_thread::sleep_for(30ms);
        io.poll();
        trace += 'p';
    };
    // Behind the turn that sets the timer.
    net::post(io, [&] { home.post(poll_late).value(); });
    io.run();
    CHECK((trace == "ps" || trace == "sp"));
}

TEST_CASE("a pool that outlives a context never posts to it") {
    const Rig rig = counting_pool(1);
    auto held = rig.pool.acquire().wait();
    {
        net::io_context io;
        spawn(io.get_executor(), borrow_often(rig.pool, 1));
        io.poll();
        if (GENERATE(false, true)) held->give_back();
    }
    held->give_back();
    auto next = rig.pool.acquire().within(patience).wait();
    CHECK(id_of(next) == 1);
}

TEST_CASE("after a stop with opens in flight the pool and home and context end in any order") {
    const std::string order = GENERATE("phc", "pch", "hpc", "hcp", "cph", "chp");
    CAPTURE(order);
    const auto threads = thread_count();
    auto io = std::make_unique<net::io_context>();
    auto home = std::make_unique<AsioExecutor>(io->get_executor());
    std::optional<Rig> rig = asio_pool(*io, *home, 2, 1h);
    const auto record = rig->record;
    std::array<Answer<Acquired>, 3> answers;
    for (auto& answer : answers) async_wait(rig->pool.acquire(), answer.on(io->get_executor()));
    io->poll();
    REQUIRE(record->alive == 2);
    io->stop();

    for (const char letter : order) {
        if (letter == 'p') rig.reset();
        if (letter == 'h') home.reset();
        if (letter == 'c') io.reset();
    }
    CHECK(record->alive == 0);
    CHECK(record->attempts == 2);
    CHECK(thread_count() == threads);
}

TEST_CASE("when a home ends the pools that named it stop and those that picked it move on") {
    net::io_context io;
    std::optional<AsioExecutor> home(io.get_executor());
    const Rig named = slow_pool(1, 0s, &*home);
    std::optional<Rig> picked;
    REQUIRE(home->post([&] { picked = slow_pool(1, 0s); }));
    io.run();
    home.reset();
    CHECK(outcome(run(named.pool.acquire())) == Errc::closed);
    CHECK(outcome(run(picked->pool.acquire())) == success);
}

TEST_CASE("a stopped context goes on with its opens when it restarts") {
    Fixture f;
    f.pool.invalidate();
    spawn(f.io.get_executor(), borrow_often(f.pool, 1));
    while (f.rig.record->alive == 0) f.io.run_one();
    f.io.stop();
    f.io.restart();
    f.run();
    CHECK(f.pool.idle_count() == 1);
    CHECK(f.rig.record->attempts == 2);
}

TEST_CASE("a home that ends first leaves no open running on its context") {
    net::io_context io;
    std::shared_ptr<Record> record;
    {
        AsioExecutor home(io.get_executor());
        const Rig rig = asio_pool(io, home, 1, 1h);
        record = rig.record;
        async_wait(rig.pool.acquire(), [](const Error&, const Acquired&) {});
        io.poll();
        REQUIRE(record->alive == 1);
    }
    io.restart();
    io.run_for(patience);
    CHECK(record->alive == 0);
}

awaitable<void> race_often(CountingPool pool, int times) {
    while (times-- > 0) {
        auto race = co_await (async_wait(pool.acquire(), use_awaitable) || pause(0ms));
        if (race.index() == 0) std::get<0>(race).value().give_back();
    }
}

TEST_CASE("a pool's timer moves to a home whose last reading of the clock is behind") {
    std::atomic<int> leaks = 0;
    const auto count = [&](const Event& event) { leaks += event.kind == Event::Kind::leak; };
    const auto pool = Pool<int>::of({.leak_after = 10ms, .observer = count}, [] { return 0; });
    const auto leak = [&]() -> Task<> {
        const int before = leaks;
        auto lease = co_await pool.acquire();
        while (leaks == before) co_await sleep(1ms);
        lease->give_back();
    };
    const auto after_another_home = [&]() -> Task<> {
        std::jthread([&] { run(leak()); }).join();
        auto lease = co_await pool.acquire();
        co_await yield();
        lease->give_back();
        co_await leak();
    };
    net::io_context io;
    AsioExecutor here(io.get_executor());
    async_wait(on(here, after_another_home()), net::detached);
    io.run();
    CHECK(leaks >= 2);
}

TEST_CASE("several threads run one context and no resource is lost or shared") {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    const Rig rig = asio_pool(io, home, 3, 0ms);
    for (int i = 0; i < 6; ++i) {
        spawn(io.get_executor(), borrow_often(rig.pool, 200));
        spawn(net::make_strand(io), race_often(rig.pool, 100));
    }
    {
        std::vector<std::jthread> threads(4);
        for (auto& thread : threads) thread = std::jthread([&io] { io.run(); });
    }
    int uses = 0;
    while (auto lease = rig.pool.try_acquire()) uses += lease->resource().uses;
    CHECK(uses == 6 * 200);
    CHECK(rig.record->peak <= 3);
}

TEST_CASE("a task pool on Asio is unwound by its destructor whoever runs the context") {
    const bool runs_on = GENERATE(false, true);
    net::io_context io;
    AsioExecutor home(io.get_executor());
    std::optional<TaskPool> pool;
    std::atomic<bool> begun = false;
    std::string trace;
    const auto job = [&]() -> Task<> {
        const Mark frame(trace, 'j');
        auto outlasts_patience = from_asio(io.get_executor(), pause(1100ms));
        begun = true;
        if (runs_on) co_await shield(std::move(outlasts_patience));
        co_await sleep(forever);
    };
    home.post([&] { pool.emplace(); }).value();
    io.poll();
    io.restart();
    pool->exec(job).wait().value();
    if (!runs_on) io.poll();
    const std::jthread runner([&] { runs_on ? io.run() : 0; });
    REQUIRE(eventually([&] { return begun.load(); }));
    pool.reset();
    CHECK(trace == "j");
}

TEST_CASE("a context's thread may use a confined pool before its first turn") {
    net::io_context io;
    AsioExecutor home(io.get_executor());
    std::optional<Pool<int>> pool;
    std::ptrdiff_t maximum = 0;
    net::post(io, [&] { maximum = pool->stats().maximum; });
    pool = Pool<int>::of({.maximum = 3, .home = &home, .confined = true}, [] { return 0; });
    std::thread([&] { io.run(); }).join();
    CHECK(maximum == 3);
}

}  // namespace lend::test::on_asio

#ifdef LEND_TEST_COUNTS_NEW
void* operator new(std::size_t size) {
    ++lend::test::on_asio::news;
    if (void* const memory = std::malloc(size)) return memory;
    throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
#endif
