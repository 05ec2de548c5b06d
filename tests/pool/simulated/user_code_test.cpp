#include <stdexcept>

#include "support/counting.hpp"
#include "support/simulate.hpp"

namespace lend::test::user_code_rules {

TEST_CASE("a waiter never resumes inside give_back, discard or stop") {
    const int way = GENERATE(range(0, 3));
    simulate([&]() -> Task<> {
        auto pool = counting_pool(1).pool;
        auto held = co_await pool.acquire();
        std::string trace;
        const auto wait = [&]() -> Task<> {
            const auto lease = co_await pool.acquire();
            trace += 'b';
        };
        const auto wake = [&] {
            if (way == 0) held->give_back();
            if (way == 1) held->discard();
            if (way == 2) pool.stop();
            trace += 'a';
        };
        co_await all(wait(), after(1s, wake));
        CHECK(trace == "ab");
    });
}

TEST_CASE("hooks and destructors run under no lock, so they may call the pool") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = either_pool(slow, 1);
        std::string trace;
        const auto call_pool = [&](char letter) {
            return [&, letter] {
                CHECK(rig.pool.stats().maximum == 1);
                CHECK_FALSE(rig.pool.try_acquire());
                if (!trace.ends_with(letter)) trace += letter;
            };
        };
        rig.record->on_open = call_pool('o');
        rig.record->on_check = call_pool('r');
        rig.record->on_drop = call_pool('d');

        (co_await rig.pool.acquire())->give_back();
        (co_await rig.pool.acquire())->discard();
        (co_await rig.pool.acquire())->give_back();
        rig.pool.stop();
        CHECK(trace == "ordord");
    });
}

TEST_CASE("reusable may stop the pool, and the resource is then dropped") {
    auto rig = counting_pool(1);
    auto lease = rig.pool.acquire().wait();
    rig.record->on_check = [&] { rig.pool.stop(); };
    lease->give_back();

    CHECK(rig.record->drops == 1);
    CHECK(rig.pool.open_count() == 0);
}

TEST_CASE("a destructor may settle another lease of the same pool") {
    auto rig = counting_pool(2);
    auto first = rig.pool.acquire().wait();
    auto second = rig.pool.acquire().wait();
    rig.record->on_drop = [&] { second->discard(); };
    first->discard();

    CHECK(rig.record->drops == 2);
    CHECK(rig.pool.open_count() == 0);
}

TEST_CASE("a throwing reusable counts as a refusal") {
    auto [pool, record] = counting_pool(2);
    auto lent = pool.acquire().wait();
    pool.acquire().wait()->give_back();
    record->on_check = [] { throw std::runtime_error("broken"); };

    lent->give_back();
    CHECK(record->drops == 1);
    auto next = pool.acquire().wait();
    CHECK(id_of(next) == 3);
    CHECK(record->drops == 2);
}

}  // namespace lend::test::user_code_rules
