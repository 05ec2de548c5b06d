// What `with` makes of work that fails.

#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "support/either_pool.hpp"

namespace lend::test::failed_work_rules {

const std::error_code reset = std::make_error_code(std::errc::connection_reset);

/// Another library's `std::expected`.
struct Expected {
    [[nodiscard]] bool has_value() const { return code == 0; }
    [[nodiscard]] int error() const { return code; }

    int code;
};

[[nodiscard]] bool fails_fast(const Pool<int>& pool) {
    return outcome(pool.acquire().within(0s).wait()) == Errc::unavailable;
}

template <class T>
bool keeps_resource_after(const T& done) {
    const auto pool = Pool<int>::of(1, [] { return 0; });
    static_cast<void>(pool.with([&done](int&) { return done; }).wait());
    return pool.open_count() == 1;
}

TEST_CASE("with drops the resource whichever way its work says that it has failed") {
    CHECK(!keeps_resource_after(reset));
    CHECK(!keeps_resource_after(std::errc::timed_out));
    CHECK(!keeps_resource_after(Expected{5}));
    CHECK(!keeps_resource_after(std::tuple(reset, 0)));
    CHECK(!keeps_resource_after(Result<Expected>(Expected{5})));

    CHECK(keeps_resource_after(std::error_code()));
    CHECK(keeps_resource_after(Expected{0}));
    CHECK(keeps_resource_after(std::tuple(std::error_code(), 0)));
    CHECK(keeps_resource_after(std::optional<int>()));
    CHECK(keeps_resource_after(false));
}

TEST_CASE("a judge settles the lease and may have the work run once more") {
    using enum OnError;
    using Row = std::tuple<OnError, int, int, bool>;
    const auto [verdict, runs, left, trips] =
        GENERATE(Row(give_back, 1, 1, false), Row(discard, 1, 0, false), Row(fail, 1, 0, true),
                 Row(retry, 2, 0, false));
    const bool is_task = GENERATE(false, true);
    CAPTURE(verdict, is_task);
    int opened = 0;
    const auto pool = Pool<int>::of({.fail_fast_after = 1, .backoff = 1h, .max_backoff = 1h},
                                    [&opened] { return ++opened; });
    std::vector<int> used;
    const auto call = [&, judged = verdict] {
        return pool.with([&used](int id) { return used.push_back(id), reset; },
                         [judged](const std::error_code&) { return judged; });
    };
    CHECK((is_task ? run(call()) : call().wait()).value() == reset);
    CHECK(used == (runs == 1 ? std::vector{1} : std::vector{1, 2}));
    CHECK(pool.open_count() == left);
    CHECK(fails_fast(pool) == trips);
}

TEST_CASE("a balancer retries on another member") {
    Simulator simulator;
    Balancer<int> balancer;
    for (int member = 0; member < 3; ++member)
        balancer.add(Pool<int>::of({.name = std::to_string(member)}, [member] { return member; }));
    for (int round = 0; round < 30; ++round) {
        std::vector<int> used;
        const auto work = [&used](int member) {
            used.push_back(member);
            return used.size() == 1 ? reset : std::error_code();
        };
        const auto retry = [](const std::error_code&) { return OnError::retry; };
        CHECK(!simulator.run(balancer.with(work, retry)).value());
        CHECK(used.at(0) != used.at(1));
    }
}

Task<> ask_frozen_server(int&) { co_await sleep(1h); }
Task<Result<void>> ask_with_own_limit(int& server) {
    co_return co_await ask_frozen_server(server).within(1s);
}

TEST_CASE("a limit that passes during the work counts toward fail_fast_after") {
    const bool is_inside = GENERATE(false, true);
    Simulator simulator;
    const auto pool = Pool<int>::of({.fail_fast_after = 3}, [] { return 0; });
    for (int call = 0; call < 3; ++call) {
        CHECK((is_inside ? outcome(simulator.run(pool.with(ask_with_own_limit)))
                         : outcome(simulator.run(pool.with(ask_frozen_server).within(1s)))) ==
              Errc::timed_out);
    }
    CHECK(outcome(simulator.run(pool.acquire())) == Errc::unavailable);
}

TEST_CASE("a timeout that the work throws counts toward fail_fast_after") {
    const bool is_task = GENERATE(false, true);
    const auto pool =
        Pool<int>::of({.fail_fast_after = 1, .backoff = 1h, .max_backoff = 1h}, [] { return 0; });
    const auto work = [](int&) -> Task<> { (co_await sleep(1h).within(1ms)).value(); };
    CHECK_THROWS_AS(is_task ? run(pool.with(work)) : pool.with(work).wait(), std::system_error);
    CHECK(fails_fast(pool));
}

TEST_CASE("a caller who merely leaves during the work says nothing of the server") {
    Simulator simulator;
    const auto pool = Pool<int>::of({.fail_fast_after = 1}, [] { return 0; });
    static_cast<void>(simulator.run(race(pool.with(ask_frozen_server), sleep(1s))));
    CHECK(pool.open_count() == 0);
    CHECK(simulator.run(pool.acquire()));
}

TEST_CASE("an outage is not reported as overload") {
    const bool retries = GENERATE(false, true);
    const bool hangs = GENERATE(false, true);
    CAPTURE(retries, hangs);
    simulate([=]() -> Task<> {
        const auto start = now();
        const auto open = [=]() -> Task<Result<int>> {
            co_await sleep(hangs ? 1000ms : 1ms);
            if (!hangs && now() - start < 1s) co_return fail(std::errc::connection_refused);
            co_return 1;
        };
        const auto pool = Pool<int>::of(
            {.maximum = 8, .shed_after = 50ms, .retry_opens = retries, .max_backoff = 100ms}, open);
        const auto call = [&]() -> Task<> {
            const std::error_code answer = outcome(co_await pool.with([](int&) {}));
            CHECK(answer != Errc::overloaded);
            if (retries) CHECK(answer == success);
        };
        std::vector<Task<>> callers;
        while (callers.size() < 20) callers.push_back(call());
        co_await all(std::move(callers));
    });
}

}  // namespace lend::test::failed_work_rules
