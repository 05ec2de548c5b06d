#include <iostream>

#include "support/tended.hpp"

namespace lend::test::overload_rules {

TEST_CASE("a tripped pool answers unavailable until the first caller after the backoff probes") {
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        auto rig = tended({.fail_fast_after = 2}, letters);
        rig.script->failures = 3;
        Answer answer;
        const auto after_pause = [&](Duration pause, std::error_code expected) -> Task<> {
            co_await sleep(pause);
            co_await ask(rig.pool.acquire(), answer);
            CHECK(answer.code == expected);
            CHECK(answer.waited == 0s);
        };
        co_await after_pause(0s, Errc::open_failed);
        co_await after_pause(0s, Errc::open_failed);
        co_await after_pause(24ms, Errc::unavailable);
        CHECK(mentions(answer.message, refused_text()));
        co_await after_pause(26ms, Errc::open_failed);
        co_await after_pause(49ms, Errc::unavailable);
        co_await sleep(1h);
        CHECK(rig.script->attempts == 3);
        co_await after_pause(0s, success);
        auto leases = co_await hold(rig.pool, 5);
        CHECK(rig.pool.stats().rejected == 2);
    });
}

TEST_CASE("tripping answers queued callers and only the probe's caller waits") {
    simulate([]() -> Task<> {
        auto rig = tended({.max_opening = 1, .fail_fast_after = 1}, "O");
        rig.script->open_time = 1s;
        rig.script->failures = 1;
        Answer a;
        Answer b;
        co_await all(ask(rig.pool.acquire(), a), ask(rig.pool.acquire(), b));
        CHECK(a.code == Errc::open_failed);
        CHECK(b.code == Errc::unavailable);
        CHECK(b.waited == 1s);
        co_await sleep(50ms);
        co_await all(ask(rig.pool.acquire(), a), ask(rig.pool.acquire(), b));
        CHECK(a.code == success);
        CHECK(b.code == Errc::unavailable);
        CHECK(b.waited == 0s);
    });
}

TEST_CASE("a tripped pool with something open lets callers wait for it") {
    simulate([]() -> Task<> {
        auto rig = tended({.fail_fast_after = 1}, "O");
        co_await warm(rig.pool, 1);
        rig.script->failures = 100;
        std::array<Answer, 3> a;
        co_await all(ask(rig.pool.acquire(), a[0], 10ms), ask(rig.pool.acquire(), a[1]));
        co_await all(ask(rig.pool.acquire(), a[0], 10ms), ask(rig.pool.acquire(), a[2]));
        CHECK(a[1].code == Errc::open_failed);
        CHECK(a[2].id == 1);
        CHECK(rig.script->attempts == 2);
    });
}

TEST_CASE("a burst queues and a queue that stands for ten times shed_after is cut") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1, .shed_after = 5ms});
        std::array<Answer, 3> a;
        for (int burst = 0; burst < 3; ++burst) {
            co_await all(ask(rig.pool.acquire(), a[0], 49ms), ask(rig.pool.acquire(), a[1]));
            CHECK(a[1].code == success);
        }
        const auto latecomer = [&]() -> Task<> {
            co_await sleep(48ms);
            co_await ask(rig.pool.acquire(), a[2]);
        };
        co_await all(ask(rig.pool.acquire(), a[0], 1s), ask(rig.pool.acquire(), a[1]), latecomer());
        CHECK((a[1].code == Errc::overloaded && a[2].code == Errc::overloaded));
        CHECK(a[1].waited == 50ms);
        CHECK(a[2].waited == 5ms);
    });
}

TEST_CASE("a caller that waits for a slow open is not shed") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 2, .max_opening = 1, .shed_after = 1ms}, "O");
        rig.script->open_time = 1s;
        Answer a;
        Answer b;
        co_await all(ask(rig.pool.acquire(), a, 1h), ask(rig.pool.acquire(), b));
        CHECK(b.code == success);
    });
}

TEST_CASE("a spike is served by the warm resources and opens one more") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 50, .max_opening = 1}, "O");
        rig.script->open_time = 150ms;
        co_await warm(rig.pool, 5);
        std::array<Answer, 50> answers;
        const Stopwatch clock;
        co_await scope([&](Scope& callers) -> Task<> {
            for (Answer& answer : answers) callers.spawn(ask(rig.pool.acquire(), answer, 2ms));
            co_return;
        });
        const auto took = clock.elapsed();
        co_await sleep(1min);
        std::cout << "spike: " << took / 1.0ms << " ms, " << rig.script->opens - 5
                  << " more opened\n";
        for (const Answer& answer : answers) CHECK(answer.code == success);
        CHECK(took <= 22ms);
        CHECK(rig.script->attempts <= 6);
    });
}

/// The percentage of capacity that ends in time, of 5 s at twice the capacity.
double goodput(Duration shed_after) {
    constexpr int capacity = 5000;  // 10 resources, 10 ms each, for 5 s
    int in_time = 0;
    simulate([&]() -> Task<> {
        auto rig = tended({.maximum = 10, .shed_after = shed_after});
        const auto end = now() + 5s;
        const auto request = [&]() -> Task<> {
            const auto deadline = now() + 100ms;
            auto lease = co_await rig.pool.acquire().until(deadline);
            if (!lease) co_return;
            // The server does the work even if its caller has stopped caring.
            co_await sleep(10ms);
            lease->give_back();
            if (now() <= std::min(deadline, end)) ++in_time;
        };
        co_await scope([&](Scope& requests) -> Task<> {
            for (int i = 0; i < 2 * capacity; ++i) {
                requests.spawn(request());
                co_await sleep(500us);
            }
        });
    });
    return 100.0 * in_time / capacity;
}

TEST_CASE("at twice the capacity shedding keeps 95 percent of it useful") {
    const double with = goodput(5ms);
    const double without = goodput(forever);
    std::cout << "overload: " << with << " % with shed_after, " << without << " % without\n";
    CHECK(with >= 95);
    CHECK(without < 10);
}

}  // namespace lend::test::overload_rules
