#include <lend/base/support/backoff.hpp>

#include "support/catch.hpp"

namespace lend::test::backoff_rules {

using namespace std::chrono_literals;

TEST_CASE("a span is shortened by no more than its share") {
    CHECK(detail::shortened(1000ns, 10, 0) == Duration(1000ns));
    CHECK(detail::shortened(1000ns, 10, 100) == Duration(900ns));
    CHECK(detail::shortened(1000ns, 10, 101) == Duration(1000ns));
    CHECK(detail::shortened(forever, 2, 12345) == forever);
}

TEST_CASE("a breaker doubles its pause for each round of failures and starts over as it trips") {
    detail::Breaker breaker;
    detail::TimePoint now(1h);
    CHECK_FALSE(breaker.is_failing());
    for (const int pause : {50, 100, 200, 400, 800, 1600, 3200, 5000, 5000}) {
        breaker.record_failure(19, now, 0);
        breaker.record_failure(19, now + 1ms, 0);
        CHECK(breaker.retry_at() - now == 1ms * pause);
        now = breaker.retry_at();
    }
    CHECK_FALSE(breaker.is_tripped(19));
    breaker.record_failure(19, now, 0);
    CHECK(breaker.is_tripped(19));
    CHECK(breaker.retry_at() - now == 50ms);
}

}  // namespace lend::test::backoff_rules
