#include "support/tended.hpp"

namespace lend::test::hook_rules {

TEST_CASE("check runs only on a resource that has been idle for check_after") {
    const char* letters = GENERATE("c", "C");
    simulate([&]() -> Task<> {
        auto rig = tended({.check_after = 2s}, letters);
        co_await warm(rig.pool, 1);
        co_await sleep(2s - 1ns);
        co_await warm(rig.pool, 1);
        CHECK(rig.script->trace.empty());
        co_await sleep(2s);
        CHECK(!rig.pool.try_acquire());
        co_await warm(rig.pool, 1);
        CHECK(rig.script->trace == "c1");
        CHECK(rig.script->opens == 1);
    });
}

TEST_CASE("a check that refuses or throws drops the resource and the caller gets another") {
    const char* letters = GENERATE("cw", "Cw", "uCw", "Ocw");
    const bool throws = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = tended({.check_after = 0s}, letters);
        co_await warm(rig.pool, 2);
        rig.script->check = {.passes = throws, .throws = throws};
        auto lease = co_await rig.pool.acquire();
        CHECK(id_of(lease) == 3);
        CHECK(rig.script->dropped_for(DropReason::check_failed) == 2);
    });
}

TEST_CASE("when the newest resource's check hangs the next is lent at hook_timeout") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 2, .hook_timeout = 3s}, "C");
        co_await warm(rig.pool, 2);
        co_await sleep(1s);
        rig.script->check.time = forever;
        Answer answer;
        const auto heal = [&] { rig.script->check.time = 0s; };
        co_await all(ask(rig.pool.acquire(), answer), after(1s, heal));
        CHECK(answer.id == 1);
        CHECK(answer.waited == 3s);
        CHECK(rig.script->drops == 1);
    });
}

TEST_CASE("a caller that gives up during a check leaves the resource to the pool") {
    simulate([]() -> Task<> {
        auto rig = tended({.check_after = 0s}, "C");
        co_await warm(rig.pool, 1);
        rig.script->check.time = 2s;
        auto lease = co_await rig.pool.acquire().within(1s);
        CHECK(outcome(lease) == Errc::timed_out);
        CHECK(rig.pool.stats().servicing == 1);
        co_await sleep(2s);
        CHECK(rig.pool.idle_count() == 1);
    });
}

TEST_CASE("reset runs before reusable and one that refuses or throws drops the resource") {
    const char* letters = GENERATE("urw", "uRw");
    const bool throws = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = tended({}, letters);
        co_await warm(rig.pool, 1);
        CHECK(rig.script->trace == "r1u1");
        rig.script->reset = {.passes = throws, .throws = throws};
        co_await warm(rig.pool, 1);
        CHECK(rig.script->dropped_for(DropReason::reset_failed) == 1);
        CHECK(rig.script->alive == 0);
    });
}

TEST_CASE("when every reset hangs the slots come back at hook_timeout") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 2, .hook_timeout = 3s}, "R");
        rig.script->reset.time = forever;
        co_await warm(rig.pool, 2);
        CHECK(rig.pool.stats().servicing == 2);
        const Stopwatch clock;
        auto leases = co_await hold(rig.pool, 2);
        CHECK(clock.elapsed() == 3s);
        CHECK(rig.script->drops == 2);
        CHECK(rig.script->peak == 2);
    });
}

TEST_CASE("reset_unsettled resets a forgotten lease but not a discarded one") {
    const char* letters = GENERATE("r", "R");
    simulate([&]() -> Task<> {
        auto rig = tended({.reset_unsettled = true}, letters);
        auto leases = co_await hold(rig.pool, 2);
        leases[1].discard();
        leases.clear();
        co_await settle();
        CHECK(rig.script->trace == "r1");
        CHECK(rig.pool.idle_count() == 1);
        CHECK(rig.pool.stats().unsettled == 0);

        rig.script->reset.passes = false;
        static_cast<void>(co_await rig.pool.acquire());
        co_await settle();
        CHECK(rig.pool.stats().unsettled == 1);
    });
}

TEST_CASE("close runs once on every drop and may throw") {
    const char* letters = GENERATE("ux", "uX");
    const bool throws = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = tended({.max_idle = 1}, letters);
        rig.script->close.throws = throws;
        auto leases = co_await hold(rig.pool, 5);
        leases[0].discard();
        leases[1].close();
        leases[2].resource().broken = true;
        for (auto& lease : leases) lease.give_back();
        auto drained = co_await rig.pool.drain();
        CHECK(outcome(drained) == success);
        for (const char* call : {"x1", "x2", "x3", "x4", "x5"})
            CHECK(mentions(rig.script->trace, call));
        CHECK(std::ranges::count(rig.script->trace, 'x') == 5);
        CHECK(rig.script->alive == 0);
    });
}

TEST_CASE("a slow close keeps its slot until it ends or meets hook_timeout") {
    const bool hangs = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = tended({.maximum = 2}, "OX");
        rig.script->open_time = 1ms;
        rig.script->close.time = hangs ? forever : 100ms;
        const Stopwatch clock;
        for (int i = 0; i < 21; ++i) (co_await rig.pool.acquire()).value().discard();
        CHECK(rig.script->peak == 2);
        CHECK(clock.elapsed() == (hangs ? 50'011ms : 1011ms));
    });
}

}  // namespace lend::test::hook_rules
