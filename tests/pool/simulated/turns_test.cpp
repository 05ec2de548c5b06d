// Priorities, the reserve and tenants: who is served next, and who is refused.

#include <array>
#include <cstdio>
#include <string>

#include "support/either_pool.hpp"

namespace lend::test::turn_rules {

/// What the callers of one kind have met.
struct Account {
    std::chrono::nanoseconds held{};
    std::chrono::nanoseconds longest_wait{};
    int served = 0;
    int refused = 0;
};

/// Asks again and again, and takes a `pause` after each answer; after a refusal at least 7 ms.
Task<> keep_asking(const EitherPool& pool, AcquireOptions asked, Duration use, Duration pause,
                   Account& account) {
    for (;;) {
        const Stopwatch watch;
        auto lease = co_await pool.acquire_as(asked);
        account.longest_wait = std::max(account.longest_wait, watch.elapsed());
        ++(lease ? account.served : account.refused);
        if (lease) {
            co_await sleep(use);
            account.held += use.to_chrono();
            lease->give_back();
        }
        if (!lease || pause > 0s) co_await sleep(lease ? pause : std::max<Duration>(pause, 7ms));
    }
}

Task<> flood(const EitherPool& pool, int callers, AcquireOptions asked, Duration use,
             Account& account) {
    std::vector<Task<>> tasks;
    while (std::ssize(tasks) < callers) tasks.push_back(keep_asking(pool, asked, use, 0s, account));
    co_await all(std::move(tasks));
}

Task<> later(Duration delay, Task<> task) {
    co_await sleep(delay);
    co_await std::move(task);
}

/// The letters of the callers in the order that they are served, once a full pool of one frees up.
Task<std::string> order_of(const EitherPool& pool, std::vector<AcquireOptions> callers) {
    auto held = co_await pool.acquire();
    std::string trace;
    const auto call = [&](AcquireOptions asked, char letter) -> Task<> {
        auto lease = co_await pool.acquire_as(asked);
        trace += lease ? std::string{letter} : std::string{'-', letter};
        co_await sleep(1ms);
        if (lease) lease->give_back();
    };
    co_await scope([&](Scope& tasks) -> Task<> {
        for (char letter = 'a'; const AcquireOptions asked : callers)
            tasks.spawn(call(asked, letter++));
        co_await sleep(1ms);
        held.value().give_back();
    });
    co_return trace;
}

TEST_CASE("a higher priority goes first and equal ones go oldest first") {
    on_either_pool({.maximum = 1}, GENERATE("", "u", "OcR"),
                   [](const EitherPool& pool, Script&) -> Task<> {
                       constexpr int lowest = std::numeric_limits<int>::min();
                       const std::vector<AcquireOptions> callers{
                           {lowest}, {0}, {2}, {-1}, {0}, {2}, {-(lowest + 1)}, {1, 0, 0, true}};
                       const std::string trace = co_await order_of(pool, callers);
                       CHECK(trace == "gcfhbeda");
                   });
}

TEST_CASE("max_waiters refuses the newest of the lowest priority and there of the largest tenant") {
    on_either_pool({.maximum = 1, .max_waiters = 4}, "",
                   [](const EitherPool& pool, Script&) -> Task<> {
                       const std::vector<AcquireOptions> callers{{-1},   {0, 5}, {0, 5}, {0, 5},
                                                                 {0, 6}, {1},    {-1}};
                       const std::string trace = co_await order_of(pool, callers);
                       CHECK(trace == "-g-a-dfbec");
                   });
}

TEST_CASE("with one slot reserved a health check never waits behind fifty bulk callers") {
    const char* letters = GENERATE("", "u", "O", "OuR");
    on_either_pool(
        {.maximum = 4, .max_waiters = 47, .reserved = 1}, letters,
        [](const EitherPool& pool, Script& script) -> Task<> {
            script.reset.time = 2ms;
            Account bulk;
            Account health;
            (void)co_await all(flood(pool, 50, {}, 10ms, bulk),
                               later(7ms, keep_asking(pool, {.priority = 1}, 1ms, 6ms, health)))
                .within(2s);
            CHECK((health.served > 250 && health.longest_wait == 0s && health.refused == 0));
            CHECK((bulk.held > 4900ms && bulk.held <= 6s && script.opens == 4));
        });
}

TEST_CASE("the reserve is kept from try_acquire and follows the options") {
    simulate([]() -> Task<> {
        const auto rig = tended({.maximum = 3});
        co_await warm(rig.pool, 3);
        rig.pool.reconfigure([](PoolOptions& o) { o.reserved = 2; });
        auto first = rig.pool.try_acquire();
        CHECK((first && !rig.pool.try_acquire()));
        auto urgent = co_await rig.pool.acquire({.priority = 1});
        Answer answer;
        co_await all(
            ask(rig.pool.acquire(), answer), after(1s, [&] { urgent.value().give_back(); }),
            after(2s, [&] { rig.pool.reconfigure([](PoolOptions& o) { o.reserved = 1; }); }));
        CHECK(answer.waited == 2s);

        first->give_back();
        rig.pool.resize(1);
        CHECK(rig.pool.try_acquire());
    });
}

TEST_CASE("a reserve that makes no sense is refused by name") {
    using Catch::Matchers::StartsWith;
    CHECK_THROWS_WITH(tended({.reserved = -1}), StartsWith("lend: PoolOptions::reserved "));
    CHECK_THROWS_WITH(tended({.maximum = 2, .reserved = 2}),
                      StartsWith("lend: PoolOptions::reserved "));
}

TEST_CASE("overload falls on the tenant that floods and a quiet one waits at most one lease") {
    const int shape = GENERATE(0, 1, 2);
    const std::ptrdiff_t maximum = shape == 0 ? 1 : 4;
    const std::ptrdiff_t max_waiters = shape == 0 ? 1 : shape == 1 ? 20 : 200;
    const std::uint64_t flooder = shape == 1 ? 1 : 0;
    CAPTURE(maximum, max_waiters, flooder);
    on_either_pool(
        {.maximum = maximum, .max_waiters = max_waiters, .shed_after = 5ms}, "O",
        [&](const EitherPool& pool, Script&) -> Task<> {
            Account loud;
            Account quiet;
            (void)co_await all(
                flood(pool, max_waiters > 1 ? 100 : 10, {.tenant = flooder}, 10ms, loud),
                later(3ms, keep_asking(pool, {.tenant = 2}, 10ms, 17ms, quiet)))
                .within(400ms + 1ns);
            CHECK((quiet.served >= 10 && quiet.refused == 0 && quiet.longest_wait <= 10ms));
            CHECK(loud.refused > 100);
            CHECK(loud.held + quiet.held >= maximum * 400ms * 97 / 100);
        });
}

TEST_CASE("shed_after cuts a flood of tenants that each ask once") {
    on_either_pool(
        {.maximum = 1, .shed_after = 5ms}, "", [](const EitherPool& pool, Script&) -> Task<> {
            std::vector<Answer> answers(400);
            co_await scope([&](Scope& callers) -> Task<> {
                for (std::uint64_t tenant = 0; tenant < answers.size(); ++tenant) {
                    callers.spawn(
                        ask(pool.acquire_as({.tenant = tenant + 1}), answers[tenant], 2ms));
                    co_await sleep(1ms);
                }
            });
            CHECK(count(answers, Errc::overloaded) > 190);
            CHECK(std::all_of(answers.begin() + 100, answers.end(),
                              [](const Answer& each) { return each.waited <= 5ms; }));
        });
}

TEST_CASE("shed_after spares a higher priority that waits behind a lower one's flood") {
    on_either_pool(
        {.maximum = 1, .shed_after = 1ms}, "", [](const EitherPool& pool, Script&) -> Task<> {
            Answer urgent;
            const auto ends = co_await all(
                pool.crowd(2, 15ms), later(7ms, ask(pool.acquire_as({.priority = 1}), urgent)));
            CHECK((std::get<0>(ends)[1].code == Errc::overloaded && urgent.code == success));
        });
}

TEST_CASE("shed_after bounds the wait of an overloaded priority whoever waits beside it") {
    const int low_callers = GENERATE(1, 20);
    const bool has_tenants = GENERATE(false, true);
    CAPTURE(low_callers, has_tenants);
    on_either_pool(
        {.maximum = 1, .shed_after = 5ms}, "", [&](const EitherPool& pool, Script&) -> Task<> {
            std::vector<Answer> answers(600);
            Account low;
            const auto arrive = [&](Scope& callers) -> Task<> {
                for (std::uint64_t i = 0; i < answers.size(); ++i) {
                    callers.spawn(
                        ask(pool.acquire_as({.tenant = has_tenants ? i / 2 : 0}), answers[i], 2ms));
                    co_await sleep(1ms);
                }
            };
            co_await race(scope(arrive),
                          later(500us, flood(pool, low_callers, {.priority = -1}, 2ms, low)));
            CHECK(std::all_of(answers.begin(), answers.end(),
                              [](const Answer& each) { return each.waited <= 55ms; }));
            CHECK((count(answers, Errc::overloaded) > 250 && low.refused > 0));
        });
}

TEST_CASE("two flooding tenants share the pool's time whatever their leases and their numbers") {
    const std::ptrdiff_t maximum = GENERATE(1, 3, 4);
    const bool many_are_brief = GENERATE(false, true);
    CAPTURE(maximum, many_are_brief);
    on_either_pool({.maximum = maximum}, "", [&](const EitherPool& pool, Script&) -> Task<> {
        Account brief;
        Account lengthy;
        (void)co_await all(flood(pool, many_are_brief ? 100 : 5, {.tenant = 1}, 1ms, brief),
                           flood(pool, many_are_brief ? 5 : 100, {.tenant = 2}, 10ms, lengthy))
            .within(1s);
        const auto percent = [&](const Account& account) {
            return 100 * account.held / (maximum * 1s);
        };
        if (pool.plain)
            std::printf("pool of %td: %d %% and %d %%\n", maximum, static_cast<int>(percent(brief)),
                        static_cast<int>(percent(lengthy)));
        CHECK((percent(brief) >= 40 && percent(lengthy) >= 40));
    });
}

TEST_CASE("room in a full total goes to a key's caller with a priority first") {
    simulate([]() -> Task<> {
        const auto pool = KeyedPool<int, int>::of(1, 1, [](int key) { return key; });
        auto held = co_await pool.acquire(1);
        const auto ends =
            co_await all(pool.acquire(2).within(1s), pool.acquire(3, {.priority = 1}).within(1s),
                         after(1ms, [&] { held.value().give_back(); }));
        CHECK((outcome(std::get<0>(ends)) == Errc::timed_out &&
               outcome(std::get<1>(ends)) == success));
    });
}

}  // namespace lend::test::turn_rules
