#include <array>
#include <memory>

#include "support/counting.hpp"
#include "support/simulate.hpp"

namespace lend::test::opening_rules {

// jackc/pgx#1259
TEST_CASE("callers that give up waste no open") {
    simulate([]() -> Task<> {
        auto [pool, record] = slow_pool(1, 200ms);
        for (int caller = 0; caller < 3; ++caller) {
            const Stopwatch watch;
            const auto lease = co_await pool.acquire().within(50ms);
            CHECK(outcome(lease) == Errc::timed_out);
            CHECK(watch.elapsed() == 50ms);
        }
        auto lease = co_await pool.acquire().within(60ms);
        CHECK(id_of(lease) == 1);
        CHECK(record->attempts == 1);
    });
}

// boostorg/mysql#395
TEST_CASE("callers that arrive during the first open get opens of their own") {
    simulate([]() -> Task<> {
        const Stopwatch watch;
        auto [pool, record] = slow_pool(8, 1s);
        const auto [a, b, c, d] =
            co_await all(pool.acquire(), pool.acquire(), pool.acquire(), pool.acquire());

        CHECK((a && b && c && d));
        CHECK(watch.elapsed() == 1s);
        CHECK(record->attempts == 4);
    });
}

TEST_CASE("the open that ends first serves the oldest waiter") {
    simulate([]() -> Task<> {
        auto rig = slow_pool(2, 10s);
        std::string trace;
        const auto second = [&]() -> Task<> {
            co_await sleep(1s);
            rig.record->open_time = 1s;
            co_await borrow(rig.pool, trace, 'b');
        };
        co_await all(borrow(rig.pool, trace, 'a', 1h), second(),
                     after(3s, [&] { CHECK(trace == "a"); }));
        CHECK(trace == "ab");
    });
}

TEST_CASE("a waiter takes a returned resource that comes before its open, which then goes idle") {
    simulate([]() -> Task<> {
        auto rig = slow_pool(2, 10s);
        auto held = co_await rig.pool.acquire();
        const Stopwatch watch;
        auto [lease, _] = co_await all(rig.pool.acquire(), after(1s, [&] { held->give_back(); }));
        CHECK(id_of(lease) == 1);
        CHECK(watch.elapsed() == 1s);

        co_await sleep(10s);
        CHECK(rig.pool.idle_count() == 1);
    });
}

TEST_CASE("a newly opened resource is lent without asking reusable") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto [pool, record] = either_pool(slow, 1);
        auto lease = co_await pool.acquire();
        CHECK_FALSE(lease.value().reused());
        CHECK(record->checks == 0);
    });
}

// brettwooldridge/HikariCP#2161
TEST_CASE("an open that never ends is cancelled after 30 s, and the pool refills") {
    simulate([]() -> Task<> {
        const Stopwatch watch;
        auto rig = slow_pool(1, forever);
        auto [first, second, _] = co_await all(rig.pool.acquire(), rig.pool.acquire(),
                                               after(1s, [&] { rig.record->open_time = 1s; }));
        CHECK(outcome(first) == Errc::timed_out);
        CHECK(id_of(second) == 1);
        CHECK(watch.elapsed() == 31s);
        CHECK(rig.record->peak == 1);
    });
}

TEST_CASE("open gives a resource or a Result, directly or awaited, and may be move-only") {
    using Box = std::unique_ptr<int>;
    simulate([]() -> Task<> {
        const auto box = [] { return std::make_unique<int>(7); };
        std::array pools{
            Pool<Box>::of(1, [own = box()] { return std::make_unique<int>(*own); }),
            Pool<Box>::of(1, [=]() -> Result<Box> { return box(); }),
            Pool<Box>::of(1, [=]() -> Task<Box> { co_return box(); }),
            Pool<Box>::of({.maximum = 1},
                          {.open = [=]() -> Task<Result<Box>> { co_return box(); },
                           .reusable = [own = box()](Box& b) { return *b == *own; }}),
        };
        for (auto& pool : pools) {
            auto lease = co_await pool.acquire();
            CHECK(*lease.value().resource() == 7);
            lease->give_back();
            CHECK(pool.idle_count() == 1);
        }
    });
}

}  // namespace lend::test::opening_rules
