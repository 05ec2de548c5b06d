// Where hooks run under `hooks_at_caller` and `blocking`.

#include <atomic>
#include <thread>
#include <vector>

#include "support/either_pool.hpp"
#include "support/latch.hpp"
#include "support/threads.hpp"

namespace lend::test::hook_thread_rules {

/// Says on which executor each of its hooks ran.
struct Visits {
    Executor* open = nullptr;
    Executor* check = nullptr;
    Executor* reset = nullptr;
    Executor* close = nullptr;
};

Task<bool> note(Executor*& where) {
    where = Executor::current();
    co_return true;
}

Pool<bool> noting_pool(Visits& visits, Executor& home, bool at_caller) {
    return Pool<bool>::of(
        {.maximum = 1, .check_after = 0s, .home = &home, .hooks_at_caller = at_caller},
        {.open = [&] { return note(visits.open); },
         .check = [&](bool) { return note(visits.check); },
         .reset = [&](bool) { return note(visits.reset); },
         .close = [&](bool) { return note(visits.close); }});
}

Task<> use_each_hook(Pool<bool> pool) {
    (co_await pool.acquire()).value().give_back();
    while (pool.idle_count() == 0) co_await yield();
    (co_await pool.acquire()).value().discard();
    (co_await pool.drain()).value();
}

TEST_CASE("with hooks_at_caller each awaitable hook runs on its caller's executor") {
    const bool at_caller = GENERATE(false, true);
    SchedulerGroup group(2);
    Visits visits;
    run(on(group[1], use_each_hook(noting_pool(visits, group[0], at_caller))));
    const Executor* const expected = &group[at_caller ? 1 : 0];
    CHECK((visits.open == expected && visits.check == expected));
    CHECK((visits.reset == expected && visits.close == expected));
}

TEST_CASE("with hooks_at_caller a plain thread's hooks run at home") {
    SchedulerGroup group(1);
    Visits visits;
    const Pool<bool> pool = noting_pool(visits, group[0], true);
    pool.acquire().wait().value().give_back();
    pool.drain().wait().value();
    CHECK((visits.open == &group[0] && visits.close == &group[0]));
}

TEST_CASE("with hooks_at_caller opens run side by side though the home is blocked") {
    std::atomic<int> opening = 0;
    SchedulerGroup group(3);
    const auto both_open = [&] { return eventually([&] { return opening == 2; }); };
    const auto open = [&](int) -> Task<bool> { co_return ++opening, both_open(); };
    const auto pool =
        KeyedPool<int, bool>::of(2, {.home = &group[0], .hooks_at_caller = true}, open);
    group[0].post(both_open).value();
    auto [first, second] = run(all(on(group[1], pool.acquire(1)), on(group[2], pool.acquire(1))));
    CHECK((first.value().resource() && second.value().resource()));
}

TEST_CASE("an open that a caller's executor cuts short starts again at home") {
    SchedulerGroup group(1);
    const auto open = [&]() -> Task<int> {
        if (Executor::current() != &group[0]) co_await sleep(forever);
        co_return 1;
    };
    const auto pool =
        Pool<int>::of({.maximum = 1, .home = &group[0], .hooks_at_caller = true}, open);
    CHECK(outcome(run(pool.acquire().within(1ms))) == Errc::timed_out);
    CHECK(outcome(pool.acquire().within(patience).wait()) == success);
    CHECK(pool.stats().open_failures == 0);
}

TEST_CASE("stop and invalidate cancel an open on a caller's executor") {
    SchedulerGroup group(2);
    std::atomic<int> opens = 0;
    const auto open = [&] { return ++opens, value_after(forever, 1); };
    const auto pool = Pool<int>::of(
        {.maximum = 1, .open_timeout = forever, .home = &group[0], .hooks_at_caller = true}, open);
    std::jthread caller([&] { (void)run(on(group[1], pool.acquire())); });
    CHECK(eventually([&] { return opens == 1; }));
    pool.invalidate();
    CHECK(eventually([&] { return opens == 2; }));
    CHECK(outcome(pool.drain().within(patience).wait()) == success);
}

TEST_CASE("blocking hooks run on helper threads side by side") {
    Latch opening(12);
    std::atomic<int> off_executor = 0;
    const auto tend = [&](int) { return Executor::current() == nullptr && ++off_executor > 0; };
    const auto open = [&](int key) { return opening.arrive_and_wait(), key; };
    const auto pool = KeyedPool<int, int>::of(
        12, {}, {.open = blocking(open), .reset = blocking(tend), .close = blocking(tend)});
    std::vector<decltype(pool.acquire(0))> callers;
    callers.reserve(12);
    for (int key = 0; key < 12; ++key) callers.push_back(pool.acquire(key));
    auto leases = run(all(std::move(callers)));
    CHECK(leases.at(5).value().resource() == 5);
    for (auto& lease : leases) lease.value().give_back();
    CHECK(eventually([&] { return pool.idle_count() == 12; }));
    pool.drain().wait().value();
    CHECK(off_executor == 24);
}

TEST_CASE("limits answer the caller of a blocking open which keeps its slot and still serves") {
    const bool is_own_limit = GENERATE(false, true);
    Latch server(1);
    std::atomic<int> opens = 0;
    const auto open = [&] { return ++opens, server.wait(), 7; };
    const auto pool = Pool<int>::of({.maximum = 1, .open_timeout = is_own_limit ? forever : 100ms},
                                    blocking(open));
    const auto late = pool.acquire().within(is_own_limit ? 1ms : forever).wait();
    CHECK(outcome(late) == Errc::timed_out);
    CHECK(eventually([&] { return opens == 1; }));
    CHECK((pool.stats().opening == 1 && pool.stats().open_failures == (is_own_limit ? 0 : 1)));
    server.count_down();
    CHECK(pool.acquire().wait().value().resource() == 7);
    CHECK(opens == 1);
}

TEST_CASE("after invalidate a thread that is stuck in a plain open holds up nobody") {
    Latch old_server(1);
    std::atomic<int> opens = 0;
    const auto open = [&] {
        const int number = ++opens;
        if (number == 1) old_server.wait();
        return number;
    };
    const auto pool = Pool<int>::of({.max_opening = 1}, open);
    const std::jthread stuck([&] { (void)pool.acquire().wait(); });
    CHECK(eventually([&] { return opens == 1; }));
    pool.invalidate();
    CHECK(outcome(pool.acquire().within(0s).wait()) == success);
    old_server.count_down();
}

TEST_CASE("what a blocking open throws reaches its caller") {
    const auto pool = Pool<int>::of(1, blocking([]() -> int { throw std::runtime_error("no"); }));
    CHECK_THROWS_WITH(pool.acquire().wait(), "no");
}

/// Stands for a blocking hook, on virtual time.
Task<int> unstoppable(Duration time, int value) {
    co_return co_await shield(value_after(time, value));
}

TEST_CASE("a hook that cannot be stopped holds up nobody past its limit") {
    simulate([]() -> Task<> {
        Duration open_time = 1h;
        int opens = 0;
        const auto pool = Pool<int>::of(
            {.max_opening = 1, .fail_fast_after = 1, .open_timeout = 1s, .hook_timeout = 2s},
            {.open = [&] { return unstoppable(open_time, ++opens); },
             .check = [](int) { return unstoppable(1h, 1); }});
        const Stopwatch watch;
        const auto late = co_await pool.acquire();
        CHECK(late.error().message() == "could not open a resource: timed out after 1 s");
        CHECK(watch.elapsed() == 1001ms);

        open_time = 0s;
        co_await sleep(1s);
        (co_await pool.acquire()).value().give_back();  // the probe
        co_await sleep(1s);
        auto lease = co_await pool.acquire();
        CHECK((lease.value().resource() == 3 && watch.elapsed() == 5002ms));
        co_await sleep(2h);
        CHECK((pool.stats().dropped == 1 && pool.stats().open_failures == 1));
    });
}

TEST_CASE("invalidate does not wait for opens that cannot be stopped") {
    simulate([]() -> Task<> {
        Duration open_time = 1h;
        const auto pool = Pool<int>::of({.max_opening = 1, .open_timeout = forever}, [&] {
            return unstoppable(open_time, open_time == 1h ? 1 : 2);
        });
        const auto fail_over = [&] { open_time = 10ms, pool.invalidate(); };
        const Stopwatch watch;
        const auto ends = co_await all(pool.acquire(), after(1s, fail_over));
        CHECK((std::get<0>(ends).value().resource() == 2 && watch.elapsed() == 1010ms));
        co_await sleep(2h);
        CHECK((pool.idle_count() == 0 && pool.stats().dropped == 1));
    });
}

TEST_CASE("a blocking close is called though its limit passes before a thread takes it") {
    std::atomic<int> closed = 0;
    const auto close = [&](int) { std::this_thread::sleep_for(2ms), ++closed; };
    const auto pool = Pool<int>::of({.maximum = 60, .hook_timeout = 50us},
                                    {.open = [] { return 1; }, .close = blocking(close)});
    run([&]() -> Task<> {
        std::vector<Lease<int>> leases;
        while (leases.size() < 60) leases.push_back((co_await pool.acquire()).value());
        for (Lease<int>& lease : leases) lease.give_back();
        (co_await pool.drain()).value();
    }());
    CHECK(closed == 60);
}

}  // namespace lend::test::hook_thread_rules
