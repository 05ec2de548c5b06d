#include <memory>
#include <ostream>
#include <sstream>
#include <stdexcept>

#include "support/counting.hpp"
#include "support/simulate.hpp"

namespace lend::test::failure_rules {

struct WithMessage {
    std::unique_ptr<int> status;
    [[nodiscard]] std::string message() const { return "status " + std::to_string(*status); }
};

struct Printable {
    friend std::ostream& operator<<(std::ostream& out, Printable) { return out << "printed"; }
};

template <class Failure>
PoolError<Failure> error_from(Failure failure) {
    auto pool = Pool<int, Failure>::of(
        1, [&]() -> Result<int, Failure> { return fail(std::move(failure)); });
    return pool.acquire().wait().error();
}

TEST_CASE("a failed open answers open_failed, with the failure and its text") {
    const auto refused = std::make_error_code(std::errc::connection_refused);
    const auto error = error_from(refused);
    const std::error_code converted = error;
    std::ostringstream printed;
    printed << error;

    CHECK(error.kind() == Errc::open_failed);
    REQUIRE(error.failure() != nullptr);
    CHECK(*error.failure() == refused);
    CHECK(error.code() == refused);
    CHECK(converted == refused);
    CHECK(error.message() == "could not open a resource: " + refused.message());
    CHECK(printed.str() == error.message());
}

TEST_CASE("a failure's text comes from message(), what() or operator<<") {
    const std::string prefix = "could not open a resource: ";
    const auto move_only = error_from(WithMessage{std::make_unique<int>(503)});

    CHECK(move_only.message() == prefix + "status 503");
    CHECK(move_only.code() == Errc::open_failed);
    CHECK(error_from(std::runtime_error("thrown")).message() == prefix + "thrown");
    CHECK(error_from(Printable()).message() == prefix + "printed");
}

// golang/go#10886
TEST_CASE("when every open fails, every caller gets a failure and no slot is lost") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto [pool, record] = either_pool(slow, 2);
        record->failures = 100;
        const auto [a, b, c] = co_await all(pool.acquire(), pool.acquire(), pool.acquire());
        CHECK(outcome(a) == Errc::open_failed);
        CHECK(outcome(b) == Errc::open_failed);
        CHECK(outcome(c) == Errc::open_failed);
        CHECK(record->attempts == 3);

        record->failures = 0;
        const auto [d, e] = co_await all(pool.acquire(), pool.acquire());
        CHECK((d && e));
    });
}

TEST_CASE("an exception from open reaches the oldest waiter, and the next gets its own open") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = either_pool(slow, 1);
        rig.record->on_open = [&] {
            if (rig.record->attempts == 1) throw std::runtime_error("broken");
        };
        auto [text, next] = co_await all(thrown_by(rig.pool.acquire()), rig.pool.acquire());
        CHECK(text == "broken");
        CHECK(id_of(next) == 1);
    });
}

TEST_CASE("an exception from open reaches a blocked thread") {
    auto [pool, record] = either_pool(GENERATE(false, true), 1);
    record->on_open = [] { throw std::runtime_error("broken"); };
    CHECK_THROWS_WITH(pool.acquire().wait(), "broken");
    CHECK(pool.stats().opening == 0);
}

TEST_CASE("a failure with no waiter is only recorded") {
    const bool throws = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto [pool, record] = slow_pool(1, 2s);
        record->failures = 1;
        if (throws) record->on_open = [] { throw std::runtime_error("broken"); };
        (void)co_await pool.acquire().within(1s);
        co_await sleep(1min);
        CHECK(pool.stats().open_failures == 1);
        CHECK(record->attempts == 1);

        record->failures = 0;
        record->on_open = [] {};
        const auto lease = co_await pool.acquire();
        CHECK(outcome(lease) == success);
    });
}

TEST_CASE("a long queue behind an open that fails without suspending is answered in full") {
    const bool slow = GENERATE(false, true);
    simulate([&]() -> Task<> {
        auto rig = either_pool(slow, 1);
        auto held = co_await rig.pool.acquire();
        rig.record->open_time = 0s;
        rig.record->failures = 50'000;
        int failed = 0;
        const auto caller = [&]() -> Task<> {
            const auto lease = co_await rig.pool.acquire();
            failed += outcome(lease) == Errc::open_failed ? 1 : 0;
        };
        co_await scope([&](Scope& callers) -> Task<> {
            for (int i = 0; i < 50'000; ++i) callers.spawn(caller());
            co_await sleep(1s);
            held->discard();
        });
        CHECK(failed == 50'000);
    });
}

}  // namespace lend::test::failure_rules
