#include <atomic>
#include <stdexcept>
#include <thread>

#include "support/either_pool.hpp"

namespace lend::test::reconfigure_rules {

TEST_CASE("new times apply to the resources that a pool with no options holds already") {
    on_either_pool({}, "", [](const EitherPool& pool, Script& script) -> Task<> {
        co_await pool.crowd(3, 1ms);
        co_await sleep(40s);
        co_await pool.crowd(1, 1ms);
        pool->reconfigure([](PoolOptions& o) { o.idle_timeout = 1min; });
        co_await sleep(19s);
        CHECK(pool->idle_count() == 3);
        co_await sleep(2s);
        CHECK(pool->idle_count() == 1);

        pool->reconfigure([](PoolOptions& o) { o.idle_timeout = forever; });
        co_await sleep(1h);
        auto lease = (co_await pool.acquire()).value();
        pool->reconfigure([](PoolOptions& o) { o.max_lifetime = 1h; });
        lease.give_back();
        CHECK((lease.reused() && script.alive == 0));
    });
}

TEST_CASE("new counts apply at once and waiters and totals stay") {
    on_either_pool(
        {.maximum = 1}, GENERATE("", "O"), [](const EitherPool& pool, Script& script) -> Task<> {
            const auto grow = [&] {
                pool->reconfigure([](PoolOptions& o) { o.maximum = 6, o.max_waiters = 0; });
            };
            const auto ends = co_await all(pool.crowd(8, 1s), after(5ms, grow));
            CHECK(count(std::get<0>(ends), success) == 8);
            CHECK((std::get<0>(ends)[5].waited == 5ms && pool->stats().acquired == 8));

            pool->reconfigure([](PoolOptions& o) { o.maximum = 5; });
            CHECK(script.alive == 5);
            pool->reconfigure([](PoolOptions& o) { o.max_idle = 3; });
            CHECK(script.alive == 3);
            pool->reconfigure([](PoolOptions& o) { o.max_uses = 1; });
            CHECK(script.alive == 0);
            CHECK(pool->maximum() == (pool.keyed ? 100 : 5));
        });
}

TEST_CASE("a lower max_idle applies though a caller waits for a check") {
    on_either_pool({}, "C", [](const EitherPool& pool, Script& script) -> Task<> {
        co_await pool.crowd(3, 1ms);
        co_await sleep(2s);
        script.check.time = 10ms;
        const auto lower = [&] {
            pool->reconfigure([](PoolOptions& o) { o.max_idle = 1; });
            CHECK(pool->idle_count() == 1);
        };
        co_await all(pool.crowd(1, 1ms), after(500us, lower));
        CHECK(script.alive == 1);
    });
}

TEST_CASE("a new leak_after and shed_after see the leases and the queue that are there") {
    on_either_pool({.maximum = 1}, "w", [](const EitherPool& pool, Script& script) -> Task<> {
        const auto held = co_await pool.acquire();
        const auto tighten = [&] {
            pool->reconfigure([](PoolOptions& o) { o.leak_after = 5s, o.shed_after = 10ms; });
        };
        const auto ends = co_await all(pool.crowd(1, 0s), after(1s, tighten));
        CHECK((std::get<0>(ends)[0].code == Errc::overloaded &&
               std::get<0>(ends)[0].waited == 1100ms));
        co_await sleep(5s);
        CHECK(script.seen(Event::Kind::leak).at(0).duration == 5s);
    });
}

TEST_CASE("a new min_idle and max_backoff take effect with no caller") {
    simulate([]() -> Task<> {
        const auto rig = tended({.backoff = 1h, .max_backoff = 1h}, "O");
        rig.script->failures = 1;
        rig.pool.reconfigure([](PoolOptions& o) { o.min_idle = 1; });
        co_await sleep(1s);
        CHECK(rig.script->attempts == 1);
        rig.pool.reconfigure([](PoolOptions& o) { o.backoff = o.max_backoff = 1s; });
        co_await sleep(1001ms);
        CHECK(rig.pool.idle_count() == 1);
    });
}

TEST_CASE("a change that is refused names its field and changes nothing") {
    Simulator elsewhere;
    const EitherPool pool(GENERATE(false, true), {.maximum = 2}, "w");
    const auto refuses = [&](const std::string& field,
                             const std::function<void(PoolOptions&)>& edit) {
        const auto change = [&](PoolOptions& o) { o.max_idle = 1, edit(o); };
        CHECK_THROWS_WITH(pool->reconfigure(change),
                          Catch::Matchers::StartsWith("lend: PoolOptions::" + field + ' '));
    };
    refuses("name", [](PoolOptions& o) { o.name = "other"; });
    refuses("home", [&](PoolOptions& o) { o.home = &elsewhere; });
    refuses("observer", [](PoolOptions& o) { o.observer = [](const Event&) {}; });
    refuses("hooks_at_caller", [](PoolOptions& o) { o.hooks_at_caller = true; });
    refuses("min_idle", [&](PoolOptions& o) { o.min_idle = pool.keyed ? 1 : 3; });
    refuses("reset_unsettled", [](PoolOptions& o) { o.reset_unsettled = true; });
    refuses("min_lifetime", [](PoolOptions& o) { o.min_lifetime = -1s; });
    refuses("reuse", [](PoolOptions& o) { o.reuse = static_cast<Reuse>(2); });
    CHECK_THROWS_AS(
        pool->reconfigure([](PoolOptions& o) { o.max_idle = 1, throw std::domain_error("own"); }),
        std::domain_error);
    pool->reconfigure([](PoolOptions& o) { CHECK(o.max_idle == unlimited); });
}

TEST_CASE("reconfigure sees a resize and keeps it") {
    simulate([]() -> Task<> {
        const auto rig = tended({.min_idle = 4});
        rig.pool.resize(2);
        rig.pool.reconfigure([](PoolOptions& o) { CHECK(o.maximum == 2); });
        rig.pool.reconfigure([&](PoolOptions&) { rig.pool.resize(3); });
        co_await settle();
        CHECK((rig.pool.maximum() == 3 && rig.pool.idle_count() == 3));
    });
}

TEST_CASE("threads reconfigure a pool under load and no change is lost") {
    const Rig rig = counting_pool(2);
    std::atomic<int> working = 2;
    const auto edit = [&] {
        for (int i = 0; i < 500; ++i) {
            rig.pool.reconfigure([i](PoolOptions& o) {
                ++o.maximum;
                o.idle_timeout = o.acquire_timeout = i % 2 == 0 ? 1h : forever;
            });
        }
        --working;
    };
    run([&]() -> Task<> {
        const std::jthread first(edit);
        const std::jthread second(edit);
        std::string trace;
        CountingPool pool = rig.pool;
        while (working > 0)
            co_await all(borrow(pool, trace, 'a'), borrow(pool, trace, 'b'),
                         borrow(pool, trace, 'c'));
    }());
    CHECK(rig.pool.maximum() == 1002);
}

}  // namespace lend::test::reconfigure_rules
