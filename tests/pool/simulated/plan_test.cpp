#include <lend/pool/manager/plan.hpp>

#include "support/catch.hpp"
#include "support/tasks.hpp"

namespace lend::test::plan_rules {

using detail::never;
using detail::TimePoint;
using detail::plan::Demand;
using Pair = std::pair<std::ptrdiff_t, std::ptrdiff_t>;

constexpr TimePoint noon{12h};

/// For waiters, and spares.
Pair planned(const PoolOptions& options, const Demand& demand, TimePoint now = noon) {
    const auto [for_waiters, spares] = detail::plan::opens(options, demand, now);
    return {for_waiters, spares};
}

/// It pauses until 50 ms after noon.
detail::Breaker failed_once(std::ptrdiff_t limit) {
    detail::Breaker breaker;
    breaker.record_failure(limit, noon, 0);
    return breaker;
}

TEST_CASE("the plan opens for each waiter whom nothing covers within the limits") {
    CHECK(planned({}, {.waiting = 5, .supply = 2, .room = 9}) == Pair(3, 0));
    CHECK(planned({}, {.waiting = 2, .supply = 5, .room = 9}) == Pair(0, 0));
    CHECK(planned({}, {.waiting = 5, .room = 2}) == Pair(2, 0));
    CHECK(planned({.max_opening = 3}, {.waiting = 5, .opening = 2, .room = 9}) == Pair(1, 0));
    CHECK(planned({}, {.waiting = 1, .spares = 4, .opening = 4, .room = 9}) == Pair(1, 0));
}

TEST_CASE("the plan opens spares with what the waiters leave") {
    CHECK(planned({.min_idle = 3}, {.waiting = 2, .room = 9}) == Pair(2, 3));
    CHECK(planned({.min_idle = 3}, {.waiting = 2, .room = 3}) == Pair(2, 1));
    CHECK(planned({.min_idle = 3}, {.waiting = 1, .supply = 2, .spares = 1, .room = 9}) ==
          Pair(0, 1));
}

TEST_CASE("after a failure the plan opens one spare after the pause and waiters at once") {
    const Demand idle{.room = 9, .breaker = failed_once(unlimited)};
    CHECK(planned({.min_idle = 3}, idle, noon + 49ms) == Pair(0, 0));
    CHECK(planned({.min_idle = 3}, idle, noon + 50ms) == Pair(0, 1));
    CHECK(planned({}, {.waiting = 4, .room = 9, .breaker = idle.breaker}) == Pair(4, 0));
    CHECK(detail::plan::next_change({.min_idle = 3}, idle, noon) == noon + 50ms);
    CHECK(detail::plan::next_change({.min_idle = 3}, idle, noon + 50ms) == never);
    CHECK(detail::plan::next_change({}, idle, noon) == never);
}

TEST_CASE("a tripped plan opens one probe at a time") {
    Demand demand{.waiting = 4, .room = 9, .breaker = failed_once(1)};
    CHECK(planned({.fail_fast_after = 1}, demand, noon + 49ms) == Pair(0, 0));
    CHECK(planned({.fail_fast_after = 1}, demand, noon + 50ms) == Pair(1, 0));
    demand.opening = 1;
    CHECK(planned({.fail_fast_after = 1}, demand, noon + 1h) == Pair(0, 0));
}

TEST_CASE("after a max_idle drop the plan leaves room for the leases for one idle_timeout") {
    const PoolOptions options{.min_idle = 3, .max_idle = 4, .idle_timeout = 1min};
    Demand demand{.supply = 1, .kept = 3, .room = 9};
    demand.spare_limits.restrain(options, noon);
    CHECK(planned(options, demand, noon + 59s) == Pair(0, 1));
    CHECK(detail::plan::next_change(options, demand, noon) == noon + 60s);

    // Then it tries one more, for as long again.
    demand.kept = 9;
    CHECK(planned(options, demand, noon + 119s) == Pair(0, 0));
    CHECK(planned(options, demand, noon + 120s) == Pair(0, 2));
    demand.kept = 4;
    CHECK(planned(options, demand, noon + 60s) == Pair(0, 1));
    CHECK(detail::plan::next_change(options, demand, noon + 60s) == noon + 120s);
}

TEST_CASE("the plan evicts once both the resource and the surplus are old") {
    const PoolOptions options{.min_idle = 2, .idle_timeout = 1min};
    CHECK(detail::eviction(options, 2, noon, noon) == never);
    CHECK(detail::eviction(options, 3, noon, noon + 5s) == noon + 65s);
    CHECK(detail::eviction(options, 3, noon + 9s, noon) == noon + 69s);
    CHECK(detail::eviction({}, 3, noon, noon) == never);
}

TEST_CASE("the shedder cuts once both the queue and the caller are old") {
    detail::Shedder shedder;
    shedder.note_standing(noon);
    CHECK(shedder.due(5ms, noon) == noon + 50ms);
    CHECK(shedder.due(5ms, noon + 48ms) == noon + 53ms);
    CHECK(shedder.due(forever, noon) == never);
    CHECK(detail::Shedder().due(5ms, noon) == never);
}

}  // namespace lend::test::plan_rules
