// No key, tenant or urgent caller is kept waiting by a place in a queue, by history, or by a hook.

#include <lend/pool.hpp>

#include <vector>

#include "support/simulate.hpp"

namespace lend::test::starvation_rules {

using Keyed = KeyedPool<int, int>;

Task<int> open_soon(int) { return value_after(1ms, 0); }

/// Asks again as soon as it has given back, and adds its time to `used`.
template <class Ask>
Task<> keep_busy(Ask ask, Duration use, std::chrono::nanoseconds* used = nullptr) {
    for (;;) {
        auto lease = co_await ask();
        co_await sleep(use);
        if (used != nullptr) *used += use.to_chrono();
        lease.value().give_back();
    }
}

/// How long one caller waits.
template <class Wait>
Task<Duration> wait_of(Wait wait) {
    const Stopwatch watch;
    auto lease = co_await std::move(wait);
    lease.value().give_back();
    co_return watch.elapsed();
}

TEST_CASE("a fresh caller with a priority gets room before other keys' callers") {
    simulate([] {
        return scope([](Scope& load) -> Task<> {
            const auto pool = Keyed::of(2, 2, open_soon);
            for (int i = 0; i < 200; ++i)
                load.spawn(keep_busy([pool] { return pool.acquire(1); }, 10ms));
            co_await sleep(100ms);
            const Duration wait = co_await wait_of(pool.acquire(2, {.priority = 1, .fresh = true}));
            CHECK(wait < 20ms);
            load.cancel();
        });
    });
}

TEST_CASE("a waiter whom its own key starves does not make that key look oldest") {
    const int busy = GENERATE(0, 2);
    simulate([&] {
        return scope([&](Scope& load) -> Task<> {
            const auto pool = Keyed::of(2, 2, open_soon);
            const auto caller = [&](int priority) {
                const AcquireOptions asked{.priority = priority, .tenant = 7};
                load.spawn(keep_busy([pool, asked] { return pool.acquire(1, asked); }, 10ms));
            };
            for (int i = 0; i < 5; ++i) caller(busy);
            co_await sleep(100ms);
            caller(busy - 1);
            co_await sleep(100ms);
            const Duration wait = co_await wait_of(pool.acquire(2, {.priority = busy}).within(20s));
            CHECK(wait < 50ms);
            load.cancel();
        });
    });
}

TEST_CASE("hooks that hang for silent keys give way to a key that works") {
    enum class Way { timed_out, cancelled, keeps_coming, checks };
    const Way way = GENERATE(Way::timed_out, Way::cancelled, Way::keeps_coming, Way::checks);
    CAPTURE(way);
    bool is_silent = false;
    simulate([&]() -> Task<> {
        const auto reach = [&is_silent](int key) {
            return value_after(key < 2 && is_silent ? forever : 1ms, key);
        };
        const auto ping = [reach](int key) -> Task<bool> { co_return co_await reach(key) == key; };
        const auto pool =
            Keyed::of(16, {.maximum = 8, .hook_timeout = 30s}, {.open = reach, .check = ping});
        const auto request = [&](int key) -> Task<> {
            auto ends = co_await race(pool.acquire(key).within(100ms),
                                      sleep(way == Way::cancelled ? 50ms : forever));
            if (std::get<0>(ends) && *std::get<0>(ends)) (*std::get<0>(ends))->give_back();
        };
        const auto burst = [&]() -> Task<> {
            std::vector<Task<>> requests;
            requests.reserve(16);
            for (int i = 0; i < 16; ++i) requests.push_back(request(i % 2));
            co_await all(std::move(requests));
        };
        if (way == Way::checks) co_await all(burst(), sleep(2s));
        is_silent = true;
        co_await burst();
        const auto trickle = [&]() -> Task<> {
            for (;;) co_await all(request(0), request(1));
        };
        Task<> others = way == Way::keeps_coming ? trickle() : after(1h, [] {});
        const auto ends = co_await race(wait_of(pool.acquire(2).within(20s)), std::move(others));
        CHECK(std::get<0>(ends).value() < 300ms);
    });
}

TEST_CASE("a slow key keeps the one open that its callers need") {
    simulate([] {
        return scope([](Scope& load) -> Task<> {
            const auto pool =
                Keyed::of(2, 2, [](int key) { return value_after(key == 0 ? 2s : 1ms, key); });
            for (int i = 0; i < 4; ++i)
                load.spawn(keep_busy([pool] { return pool.acquire(1); }, 10ms));
            int served = 0;
            for (int i = 0; i < 5; ++i) served += co_await pool.acquire(0).within(900ms) ? 1 : 0;
            CHECK(served > 0);
            load.cancel();
        });
    });
}

TEST_CASE("the stalled opens of ordinary callers leave the reserve free") {
    simulate([]() -> Task<> {
        Duration open_time = forever;
        const auto pool =
            Pool<int>::of({.maximum = 4, .reserved = 1}, [&] { return value_after(open_time, 0); });
        for (int i = 0; i < 10; ++i) {
            const auto lease = co_await pool.acquire().within(100ms);
            CHECK(!lease);
        }
        open_time = 1ms;
        const Duration wait = co_await wait_of(pool.acquire({.priority = 1}));
        CHECK(wait == 1ms);
    });
}

TEST_CASE("one long lease does not count against its tenant for long") {
    const std::uint64_t tenant = GENERATE(0U, 99U);
    const bool is_busy = GENERATE(false, true);  // the pool, during that lease
    CAPTURE(tenant, is_busy);
    simulate([&] {
        return scope([&](Scope& load) -> Task<> {
            const auto pool = Pool<int>::of(4, [] { return 0; });
            const auto start_load = [&] {
                for (unsigned i = 0; i < 16; ++i) {
                    const AcquireOptions asked{.tenant = 1 + i % 8};
                    load.spawn(keep_busy([pool, asked] { return pool.acquire(asked); }, 100ms));
                }
            };
            auto migration = (co_await pool.acquire({.tenant = tenant})).value();
            auto other = (co_await pool.acquire({.tenant = 77})).value();
            if (is_busy) start_load();
            co_await sleep(1min);
            migration.give_back();
            other.give_back();
            if (!is_busy) co_await after(12h, start_load);
            co_await sleep(10ms);
            const Duration wait = co_await wait_of(pool.acquire({.tenant = tenant}));
            CHECK(wait < (is_busy ? 3000ms : 300ms));
            load.cancel();
        });
    });
}

TEST_CASE("tenants with one caller each get no more of the pool's time than one with many") {
    const auto use = GENERATE(values({100ms, 3000ms}));
    std::chrono::nanoseconds mine{};
    std::chrono::nanoseconds others{};
    simulate([&]() -> Task<> {
        const auto pool = Pool<int>::of(4, [] { return 0; });
        const auto as = [&](std::uint64_t tenant) {
            return [&pool, tenant] { return pool.acquire({.tenant = tenant}); };
        };
        std::vector<Task<>> tasks;
        for (unsigned i = 1; i <= 4; ++i) tasks.push_back(keep_busy(as(i), use, &others));
        for (int i = 0; i < 20; ++i) tasks.push_back(keep_busy(as(9), use / 100, &mine));
        (void)co_await all(std::move(tasks)).within(40 * use);
    });
    CHECK(100 * mine / (mine + others) >= 15);
}

TEST_CASE("tenants that are never served do not upset the shares of those that are") {
    std::array<std::chrono::nanoseconds, 2> used{};
    simulate([&]() -> Task<> {
        const auto pool = Pool<int>::of(1, [] { return 0; });
        const auto as = [&](AcquireOptions asked) {
            return [&pool, asked] { return pool.acquire(asked); };
        };
        std::vector<Task<>> tasks;
        tasks.reserve(26);
        for (unsigned i = 0; i < 6; ++i)
            tasks.push_back(
                keep_busy(as({.tenant = 1 + i % 2}), i % 2 == 0 ? 2ms : 40ms, &used.at(i % 2)));
        for (unsigned i = 0; i < 20; ++i)
            tasks.push_back(keep_busy(as({.priority = -1, .tenant = 3 + i}), 1ms));
        (void)co_await all(std::move(tasks)).within(10s);
    });
    CHECK(100 * used[0] / (used[0] + used[1]) >= 48);
}

}  // namespace lend::test::starvation_rules
