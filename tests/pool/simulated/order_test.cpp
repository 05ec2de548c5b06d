#include <array>

#include "support/counting.hpp"
#include "support/simulate.hpp"
#include "support/stack.hpp"

namespace lend::test::order_rules {

TEST_CASE("callers are served oldest first") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = either_pool(slow, 2);
        std::string trace;
        co_await scope([&](Scope& callers) -> Task<> {
            for (char letter = 'a'; letter <= 'h'; ++letter) {
                callers.spawn(borrow(rig.pool, trace, letter, 1s));
            }
            co_return;
        });
        CHECK(trace == "abcdefgh");
        CHECK(rig.record->opens == 2);
    });
}

// blackbeam/mysql_async#212
TEST_CASE("a caller that gives back and at once acquires again goes behind a waiter") {
    simulate([]() -> Task<> {
        auto rig = counting_pool(1);
        std::string trace;
        const auto greedy = [&]() -> Task<> {
            co_await borrow(rig.pool, trace, 'a', 1s);
            CHECK_FALSE(rig.pool.try_acquire());
            co_await borrow(rig.pool, trace, 'a');
        };
        co_await all(greedy(), borrow(rig.pool, trace, 'b'));
        CHECK(trace == "aba");
    });
}

TEST_CASE("a slot freed by a discard belongs to the waiter, not to a newcomer") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = either_pool(slow, 1);
        auto held = co_await rig.pool.acquire();
        std::string trace;
        const auto newcomer = [&]() -> Task<> {
            co_await sleep(1s);
            held->discard();
            co_await borrow(rig.pool, trace, 'b');
        };
        co_await all(borrow(rig.pool, trace, 'a'), newcomer());
        CHECK(trace == "ab");
    });
}

TEST_CASE("a caller gets the newest idle resource") {
    simulate([]() -> Task<> {
        auto pool = counting_pool(3).pool;
        auto [a, b, c] = co_await all(pool.acquire(), pool.acquire(), pool.acquire());
        CHECK_FALSE(a->reused());
        b->give_back();
        c->give_back();
        a->give_back();

        auto first = co_await pool.acquire();
        auto second = pool.try_acquire();
        CHECK(id_of(first) == 1);
        CHECK(first->reused());
        CHECK(second.value().resource().id == 3);
    });
}

TEST_CASE("refused idle resources are dropped on the way, and with none left one is opened") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto [pool, record] = either_pool(slow, 3);
        auto [a, b, c] = co_await all(pool.acquire(), pool.acquire(), pool.acquire());
        const std::array idle{&a->resource(), &b->resource(), &c->resource()};
        a->give_back();
        b->give_back();
        c->give_back();
        idle[0]->broken = true;
        idle[2]->broken = true;

        auto first = co_await pool.acquire();
        CHECK(id_of(first) == 2);
        CHECK(record->drops == 1);

        auto second = co_await pool.acquire();
        CHECK(id_of(second) == 4);
        CHECK(record->drops == 2);
    });
}

TEST_CASE("try_acquire takes a reusable idle resource or nothing, and never opens") {
    auto [pool, record] = counting_pool(2);
    CHECK_FALSE(pool.try_acquire());
    pool.acquire().wait()->give_back();

    auto lease = pool.try_acquire().value();
    Counted& resource = lease.resource();
    lease.give_back();
    resource.broken = true;

    CHECK_FALSE(pool.try_acquire());
    CHECK(record->attempts == 1);
    CHECK(record->drops == 1);
}

TEST_CASE("a loop of warm acquires lets other tasks run") {
    simulate([]() -> Task<> {
        auto pool = counting_pool(1).pool;
        bool other_ran = false;
        CHECK(Executor::current()->post([&] { other_ran = true; }));

        int acquires = 0;
        for (; !other_ran && acquires < 1000; ++acquires) (co_await pool.acquire())->give_back();
        CHECK(acquires <= 129);
    });
}

// alibaba/async_simple#404
TEST_CASE("100,000 waiters that each give back at once keep the stack depth constant") {
    const bool discard = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto pool = counting_pool(1).pool;
        auto held = co_await pool.acquire();
        StackSpread stack;
        int served = 0;
        const auto pass_on = [&]() -> Task<> {
            auto lease = co_await pool.acquire();
            stack.sample();
            served += lease ? 1 : 0;
            if (!discard) lease->give_back();
        };
        co_await scope([&](Scope& callers) -> Task<> {
            for (int i = 0; i < 100'000; ++i) callers.spawn(pass_on());
            co_await sleep(1s);
            held->give_back();
        });
        CHECK(served == 100'000);
        CHECK(stack.bytes() < StackSpread::constant);
    });
}

}  // namespace lend::test::order_rules
