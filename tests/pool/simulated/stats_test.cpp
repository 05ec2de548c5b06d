#include "support/counting.hpp"
#include "support/simulate.hpp"

namespace lend::test::stats_rules {

TEST_CASE("stats show what the pool holds now") {
    simulate([]() -> Task<> {
        auto pool = slow_pool(3, 2s).pool;
        const auto held = co_await pool.acquire();
        const auto look = [&] {
            const auto stats = pool.stats();
            CHECK(stats.maximum == 3);
            CHECK(stats.idle == 0);
            CHECK(stats.lent == 1);
            CHECK(stats.opening == 2);
            CHECK(stats.servicing == 0);
            CHECK(stats.waiting == 3);
        };
        co_await all(pool.acquire(), pool.acquire(), pool.acquire().within(5s), after(1s, look));
    });
}

TEST_CASE("stats count every outcome") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto [pool, record] = either_pool(slow, 1);
        record->failures = 1;
        (void)co_await pool.acquire();
        (co_await pool.acquire())->give_back();
        pool.try_acquire()->discard();
        {
            const auto unsettled = co_await pool.acquire();
            (void)co_await pool.acquire().within(1s);
            co_await race(pool.acquire(), sleep(1s));
        }
        const auto stats = pool.stats();
        CHECK(stats.acquired == 3);
        CHECK(stats.reused == 1);
        CHECK(stats.opened == 2);
        CHECK(stats.open_failures == 1);
        CHECK(stats.timeouts == 1);
        CHECK(stats.cancelled == 1);
        CHECK(stats.dropped == 2);
        CHECK(stats.unsettled == 1);
        CHECK(stats.evicted == 0);
        CHECK(stats.open_time.count >= 2);
    });
}

TEST_CASE("the wait histogram counts a caller that queued") {
    simulate([]() -> Task<> {
        auto pool = counting_pool(1).pool;
        auto held = co_await pool.acquire();
        const auto before = pool.stats().wait_time.count;
        co_await all(pool.acquire(), after(1s, [&] { held->give_back(); }));
        CHECK(pool.stats().wait_time.count == before + 1);
    });
}

TEST_CASE("stats carry the pool's name") {
    CHECK(Pool<int>::of({.name = "orders"}, [] { return 7; }).stats().name == "orders");
}

}  // namespace lend::test::stats_rules
