// A server that is full, late, frozen or replaced, and a pool that shuts down under load.

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "support/either_pool.hpp"

namespace lend::test::failover_rules {

/// A server that takes five connections.
void limit_connections(Script& script) {
    script.on_open = [&script] { script.failures = script.opens - script.drops >= 5 ? 1 : 0; };
}

// transact-rs/sqlx#2848
TEST_CASE("with retry_opens a full server fails nobody and the pool does not fail fast") {
    const PoolOptions options{.fail_fast_after = GENERATE(false, true) ? 3 : unlimited,
                              .retry_opens = true};
    on_either_pool(options, GENERATE("", "O"),
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       limit_connections(script);
                       const Stopwatch watch;
                       const std::vector<Answer> answers = co_await pool.crowd(50, 20ms);
                       CHECK(count(answers, success) == 50);
                       CHECK(watch.elapsed() == 200ms);
                       CHECK(script.attempts <= 13);  // ten at first, then one after each pause

                       const std::vector<Answer> later = co_await pool.crowd(1000, 20ms);
                       CHECK(count(later, success) == 1000);
                   });
}

// brettwooldridge/HikariCP#770
TEST_CASE("with retry_opens ready waits for a server that starts late") {
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        auto rig = tended({.min_idle = 2, .retry_opens = true, .max_backoff = 200ms}, letters);
        rig.script->failures = 1000;
        const auto early = co_await rig.pool.ready().within(1s);
        CHECK(outcome(early) == Errc::timed_out);
        CHECK(mentions(early.error().message(), "the last open failed: " + refused_text()));
        const Stopwatch watch;
        const auto ends = co_await all(rig.pool.ready().within(10s),
                                       after(2s, [&] { rig.script->failures = 0; }));
        CHECK(outcome(std::get<0>(ends)) == success);
        CHECK(watch.elapsed() <= 2200ms);
    });
}

TEST_CASE("retried opens back off as the options say and a timeout carries the last failure") {
    const PoolOptions options{.retry_opens = true, .backoff = 100ms, .max_backoff = 300ms};
    on_either_pool(
        options, GENERATE("", "O"), [](const EitherPool& pool, Script& script) -> Task<> {
            script.failures = 1000;
            const auto lease = co_await pool.acquire(2s);
            CHECK(outcome(lease) == Errc::timed_out);
            REQUIRE(lease.error().failure() != nullptr);
            CHECK(*lease.error().failure() == std::errc::connection_refused);
            CHECK(lease.error().code() == Errc::timed_out);
            const auto& times = script.attempt_times;
            REQUIRE(times.size() > 6);
            for (std::size_t i = 1; i < times.size(); ++i) {
                const auto pause = i == 1 ? 100ms : i == 2 ? 200ms : 300ms;
                CHECK((times[i] - times[i - 1] >= pause / 2 && times[i] - times[i - 1] <= pause));
            }
        });
}

TEST_CASE("a backoff that makes no sense is refused by name") {
    using Catch::Matchers::StartsWith;
    CHECK_THROWS_WITH(tended({.backoff = 0s}), StartsWith("lend: PoolOptions::backoff "));
    CHECK_THROWS_WITH(tended({.backoff = forever, .max_backoff = forever}),
                      StartsWith("lend: PoolOptions::backoff "));
    CHECK_THROWS_WITH(tended({.backoff = 6s}), StartsWith("lend: PoolOptions::max_backoff "));
}

TEST_CASE("failed leases spare a caller the timeouts of a server that accepts and never answers") {
    on_either_pool({.maximum = 8, .fail_fast_after = 3}, GENERATE("", "O"),
                   [](const EitherPool& pool, Script&) -> Task<> {
                       co_await pool.crowd(8, 1ms);
                       int timeouts = 0;
                       std::string refusal;
                       for (int request = 0; request < 50; ++request) {
                           co_await sleep(20ms);
                           auto lease = co_await pool.acquire();
                           if (!lease) refusal = lease.error().message();
                           if (!lease) continue;
                           co_await sleep(100ms);
                           ++timeouts;
                           lease->fail();
                       }
                       CHECK((timeouts > 3 && timeouts <= 10));
                       CHECK(refusal.starts_with("unavailable: leases that failed in a row: "));
                       CHECK(pool->stats().discarded == timeouts);

                       // The others wait for the probe's lease, and all is well once that is given
                       // back.
                       co_await sleep(5s);
                       auto probe = co_await pool.acquire();
                       const auto ends = co_await all(
                           pool.crowd(8, 1s), after(5ms, [&] { probe.value().give_back(); }));
                       for (const Answer& answer : std::get<0>(ends))
                           CHECK((answer.code == success && answer.waited == 5ms));
                   });
}

TEST_CASE("a lease that is given back ends the count of failed ones") {
    on_either_pool({.fail_fast_after = 2}, GENERATE("", "r", "R"),
                   [](const EitherPool& pool, Script&) -> Task<> {
                       for (int round = 0; round < 5; ++round) {
                           (co_await pool.acquire()).value().fail();
                           (co_await pool.acquire()).value().give_back();
                           (co_await pool.acquire()).value().discard();
                       }
                       CHECK(pool->stats().rejected == 0);
                   });
}

TEST_CASE("one lease that is out for long does not keep a pool from failing fast") {
    on_either_pool({.fail_fast_after = 1}, "O",
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       const auto held = co_await pool.acquire();
                       script.failures = 1000;
                       const Stopwatch watch;
                       const std::vector<Answer> answers = co_await pool.crowd(100, 0s);
                       CHECK(count(answers, Errc::unavailable) > 80);
                       CHECK(watch.elapsed() == 1s);
                   });
}

TEST_CASE("invalidate ends the backoff") {
    on_either_pool({.fail_fast_after = 1, .backoff = 5s}, GENERATE("", "O"),
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       script.failures = 1;
                       const auto failed = co_await pool.acquire();
                       const auto refused = co_await pool.acquire();
                       CHECK(outcome(refused) == Errc::unavailable);
                       pool->invalidate();
                       const auto lease = co_await pool.acquire(1ms);
                       CHECK(outcome(lease) == success);
                   });
}

TEST_CASE("invalidate cancels the opens and checks that hang and service is back within one open") {
    const bool checks_hang = GENERATE(false, true);
    on_either_pool({.maximum = 2, .check_after = 0s}, "OC",
                   [&](const EitherPool& pool, Script& script) -> Task<> {
                       if (checks_hang) co_await pool.crowd(2, 1ms);
                       const int old_ones = script.opens;
                       script.open_time = script.check.time = 1h;
                       const auto fail_over = [&] {
                           script.open_time = 10ms;
                           pool->invalidate();
                       };
                       const auto ends = co_await all(pool.crowd(2, 1s), after(100ms, fail_over));
                       for (const Answer& answer : std::get<0>(ends))
                           CHECK((answer.waited == 110ms && answer.id > old_ones));
                       CHECK(script.peak == 2);
                       CHECK(pool->stats().open_failures == 0);
                   });
}

TEST_CASE("a lease that fails after invalidate says nothing of the new server") {
    on_either_pool({.fail_fast_after = 1}, "", [](const EitherPool& pool, Script&) -> Task<> {
        auto old = co_await pool.acquire();
        pool->invalidate();
        old.value().fail();
        const auto lease = co_await pool.acquire();
        CHECK(outcome(lease) == success);
    });
}

// brianc/node-postgres#1980
TEST_CASE("a drain that serves waiters refuses only newcomers") {
    on_either_pool({.maximum = 2}, GENERATE("", "Ou", "OCRX"),
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       const auto shut_down = [&]() -> Task<> {
                           co_await sleep(1ms);
                           const auto ends =
                               co_await all(pool->drain(Drain::serve_waiters), pool.acquire());
                           CHECK(outcome(std::get<0>(ends)) == success);
                           CHECK(outcome(std::get<1>(ends)) == Errc::closed);
                       };
                       const Stopwatch watch;
                       const auto ends = co_await all(pool.crowd(10, 10ms), shut_down());
                       CHECK(count(std::get<0>(ends), success) == 10);
                       CHECK(watch.elapsed() == 50ms);
                       CHECK((script.opens == 2 && script.alive == 0));
                   });
}

TEST_CASE("a plain thread can drain a pool that nobody waits for") {
    const Rig rig = counting_pool(1);
    rig.pool.acquire().wait().value().give_back();
    CHECK(outcome(rig.pool.drain(Drain::serve_waiters).wait()) == success);
    CHECK(rig.record->alive == 0);
    CHECK(outcome(rig.pool.acquire().wait()) == Errc::closed);
}

// redis/go-redis#1819
TEST_CASE("with oldest_first one caller uses every connection in turn") {
    on_either_pool({.maximum = 8, .check_after = 0s, .reuse = Reuse::oldest_first},
                   GENERATE("", "u", "OC", "R"), [](const EitherPool& pool, Script&) -> Task<> {
                       co_await pool.crowd(8, 1ms);
                       std::array<int, 4> servers{};
                       for (int request = 0; request < 80; ++request) {
                           const std::vector<Answer> answers = co_await pool.crowd(1, 1ms);
                           ++servers.at(static_cast<std::size_t>(answers[0].id % 4));
                       }
                       CHECK(servers == std::array{20, 20, 20, 20});
                   });
}

TEST_CASE("a fresh caller gets a new resource and leaves the idle ones alone") {
    on_either_pool({.maximum = 3}, GENERATE("", "u", "OC"),
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       co_await pool.crowd(2, 1ms);
                       auto lease = co_await pool.acquire_as({.fresh = true});
                       CHECK((id_of(lease) == 3 && !lease->reused()));
                       CHECK((pool->idle_count() == 2 && script.drops == 0));
                   });
}

TEST_CASE("a fresh caller at a full pool costs one idle resource and holds up nobody") {
    on_either_pool({.maximum = 3, .max_waiters = 0}, GENERATE("Ow", "OuXw"),
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       co_await pool.crowd(3, 1ms);
                       script.open_time = 1s;
                       Answer fresh;
                       const auto ends = co_await all(ask(pool.acquire_as({.fresh = true}), fresh),
                                                      pool.crowd(2, 1ms));
                       CHECK((fresh.id == 4 && fresh.waited == 1s));
                       for (const Answer& answer : std::get<1>(ends))
                           CHECK((answer.code == success && answer.waited == 0s));
                       CHECK((script.dropped_for(DropReason::made_room) == 1 && script.peak == 3));
                   });
}

TEST_CASE("a fresh caller has its turn in a queue that never empties") {
    on_either_pool(
        {.maximum = 1}, GENERATE("", "O"), [](const EitherPool& pool, Script& script) -> Task<> {
            Answer fresh;
            const auto ends = co_await all(pool.crowd(3, 10ms),
                                           ask(pool.acquire_as({.fresh = true}), fresh, 10ms),
                                           pool.crowd(5, 10ms));
            CHECK((fresh.id == 2 && fresh.waited == 30ms));
            CHECK(std::get<2>(ends)[0].waited == 40ms);
            CHECK(script.opens == 2);
        });
}

TEST_CASE("a fresh caller does not take an open that began before it came") {
    on_either_pool({}, "O", [](const EitherPool& pool, Script& script) -> Task<> {
        script.open_time = 10ms;
        std::stop_source leave;
        co_await all(pool.acquire().cancel_on(leave.get_token()),
                     after(4ms, [&] { leave.request_stop(); }));
        Answer fresh;
        co_await ask(pool.acquire_as({.fresh = true}), fresh);
        CHECK((fresh.id == 2 && fresh.waited == 10ms));
    });
}

TEST_CASE("a fresh caller hears of a failed open") {
    on_either_pool({}, GENERATE("", "O"), [](const EitherPool& pool, Script& script) -> Task<> {
        co_await pool.crowd(1, 1ms);
        script.failures = 1;
        const auto lease = co_await pool.acquire_as({.fresh = true});
        CHECK(outcome(lease) == Errc::open_failed);
        CHECK(pool->idle_count() == 1);
    });
}

TEST_CASE("a fresh caller probes a server that failed its leases though a spare is idle") {
    simulate([]() -> Task<> {
        const auto rig = tended({.min_idle = 1, .fail_fast_after = 1}, "O");
        (co_await rig.pool.acquire()).value().fail();
        co_await sleep(1s);
        const auto lease = co_await rig.pool.acquire({.fresh = true}).within(1s);
        CHECK((outcome(lease) == success && rig.pool.idle_count() == 1));
    });
}

TEST_CASE("a caller whom reusable sends back gets no open from before invalidate") {
    simulate([]() -> Task<> {
        int server = 1;
        bool is_reusable = true;
        const auto open = [&] { return shield(value_after(server == 2 ? 0ms : 100ms, server)); };
        const auto pool = Pool<int>::of(3, open, [&](int) { return is_reusable; });
        (void)co_await pool.acquire().within(50ms);
        server = 2;
        pool.invalidate();
        (co_await pool.acquire()).value().give_back();
        server = 3;
        is_reusable = false;
        const auto lease = co_await pool.acquire();
        CHECK(lease.value().resource() == 3);
    });
}

TEST_CASE("min_lifetime leaves a caller of another key to max_waiters and shed_after") {
    const bool sheds = GENERATE(false, true);
    simulate([&]() -> Task<> {
        const PoolOptions options{.max_waiters = sheds ? unlimited : 0,
                                  .shed_after = sheds ? 10ms : forever,
                                  .min_lifetime = 10s};
        const auto pool = KeyedPool<int, int>::of(1, options, [](int key) { return key; });
        (co_await pool.acquire(1)).value().give_back();
        const Stopwatch watch;
        const auto refused = co_await pool.acquire(2);
        CHECK((outcome(refused) == Errc::overloaded && watch.elapsed() == (sheds ? 100ms : 0ms)));
        co_await sleep(10s);
        const auto served = co_await pool.acquire(2);
        CHECK(outcome(served) == success);
    });
}

Task<> keep_busy(EitherPool::Keyed& pool, int key, int& served, Duration& longest_wait) {
    for (;;) {
        const Stopwatch watch;
        auto lease = (co_await pool.acquire(key)).value();
        longest_wait = std::max<Duration>(longest_wait, watch.elapsed());
        co_await sleep(2ms);
        lease.give_back();
        ++served;
    }
}

TEST_CASE("min_lifetime keeps busy keys from trading every resource and starves none") {
    const int callers_per_key = GENERATE(1, 3);
    const char* letters = callers_per_key == 1 ? "O" : "OuX";
    CAPTURE(callers_per_key, letters);
    simulate([&]() -> Task<> {
        using Keyed = EitherPool::Keyed;
        const auto script = std::make_shared<Script>();
        script->open_time = 20ms;
        auto pool =
            Keyed::of(8, {.min_lifetime = 200ms}, scripted_hooks<Keyed::Hooks>(script, letters));
        std::array<int, 16> served{};
        Duration longest_wait;
        std::vector<Task<>> callers;
        callers.reserve(48);
        for (int i = 0; i < 16 * callers_per_key; ++i)
            callers.push_back(
                keep_busy(pool, i % 16, served.at(static_cast<std::size_t>(i % 16)), longest_wait));
        (void)co_await all(std::move(callers)).within(10s);

        const int total = std::accumulate(served.begin(), served.end(), 0);
        const int least = *std::min_element(served.begin(), served.end());
        std::printf("%d for each key: %d requests, at least %d for a key\n", callers_per_key, total,
                    least);
        CHECK(total >= 25'000);
        CHECK(least >= total / 16 / 2);
        CHECK(longest_wait <= 500ms * callers_per_key);
        CHECK(script->peak == 8);
    });
}

TEST_CASE("an idle resource goes to another key at the moment that it reaches min_lifetime") {
    simulate([]() -> Task<> {
        using Keyed = EitherPool::Keyed;
        const auto script = std::make_shared<Script>();
        const auto pool =
            Keyed::of(2, {.min_lifetime = 100ms}, scripted_hooks<Keyed::Hooks>(script, ""));
        auto older = (co_await pool.acquire(1)).value();
        co_await sleep(30ms);
        (co_await pool.acquire(1)).value().give_back();
        older.give_back();
        Answer answer;
        co_await ask(pool.acquire(2), answer);
        CHECK(answer.waited == 70ms);
        const auto kept = co_await pool.acquire(1);
        CHECK(kept.value().id() == 2);
    });
}

}  // namespace lend::test::failover_rules
