#include <cstdint>
#include <limits>
#include <random>

#include "support/counting.hpp"
#include "support/simulate.hpp"

namespace lend::test::maximum_rules {

TEST_CASE("a maximum below 1 is taken as 1") {
    const int maximum = GENERATE(0, -1, std::numeric_limits<int>::min());
    CHECK(counting_pool(maximum).pool.maximum() == 1);
    CHECK(slow_pool(maximum, 1ms).pool.maximum() == 1);
}

TEST_CASE("a maximum of any integer type saturates, and costs nothing in proportion") {
    const auto open = [] { return 7; };
    auto huge = Pool<int>::of(std::numeric_limits<std::uint64_t>::max(), open);

    CHECK(Pool<int>::of(std::uint8_t{200}, open).maximum() == 200);
    CHECK(huge.maximum() == unlimited);
    CHECK(huge.open_count() == 0);
    CHECK(huge.acquire().wait().value().resource() == 7);
}

TEST_CASE("open_count is idle plus lent, and leaves out what is opening") {
    simulate([]() -> Task<> {
        auto rig = slow_pool(3, 1s);
        auto [a, b] = co_await all(rig.pool.acquire(), rig.pool.acquire());
        (void)co_await rig.pool.acquire().within(1ms);
        a->give_back();

        CHECK(rig.pool.idle_count() == 1);
        CHECK(rig.pool.open_count() == 2);
        CHECK(rig.pool.stats().opening == 1);
    });
}

TEST_CASE("a dropped resource is destroyed before its slot is free and before the call returns") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = either_pool(slow, 1);
        auto held = co_await rig.pool.acquire();
        const auto drop = [&] {
            held->discard();
            CHECK(rig.record->drops == 1);
        };
        auto [next, _] = co_await all(rig.pool.acquire(), after(1s, drop));

        CHECK(id_of(next) == 2);
        CHECK(rig.record->peak == 1);
    });
}

TEST_CASE("a slot stays taken while its resource's destructor runs") {
    auto rig = counting_pool(1);
    auto held = rig.pool.acquire().wait();
    std::error_code meanwhile;
    rig.record->on_drop = [&] { meanwhile = outcome(rig.pool.acquire().within(0s).wait()); };
    held->discard();

    CHECK(meanwhile == Errc::timed_out);
    CHECK(rig.record->peak == 1);
}

TEST_CASE("in any order of events, the maximum holds and no slot is lost") {
    const auto seed = GENERATE(range(1U, 41U));
    CAPTURE(seed);
    const auto body = [&]() -> Task<> {
        auto rig = either_pool(seed % 2 == 0, 3);
        std::minstd_rand random(seed);
        const auto few = [&] { return static_cast<int>(random() % 4); };
        int shared = 0;
        const auto use = [&]() -> Task<> {
            auto lease = co_await rig.pool.acquire().within(1ms * few());
            if (!lease) co_return;
            Counted& resource = lease->resource();
            shared += resource.uses++;
            co_await sleep(1ms * few());
            --resource.uses;
            resource.broken = few() == 0;
            if (few() == 0) rig.record->failures = 1;
            if (few() != 0) lease->give_back();
        };
        const auto caller = [&]() -> Task<> {
            for (int i = 0; i < 30; ++i) (void)co_await use().within(2ms * few());
        };
        co_await all(caller(), caller(), caller(), caller(), caller(), caller());
        co_await sleep(1s);

        const auto stats = rig.pool.stats();
        CHECK(shared == 0);
        CHECK(stats.lent + stats.opening + stats.servicing + stats.waiting == 0);
        CHECK(stats.idle == rig.record->alive);

        rig.record->failures = 0;
        const auto [a, b, c] =
            co_await all(rig.pool.acquire(), rig.pool.acquire(), rig.pool.acquire());
        CHECK((a && b && c));
        CHECK(rig.record->peak == 3);
    };
    simulate(body, seed);
}

}  // namespace lend::test::maximum_rules
