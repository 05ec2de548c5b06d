#include <stdexcept>
#include <utility>

#include "side.hpp"
#include "support/catch.hpp"

namespace lend::test::linking {

TEST_CASE("two language modes agree on the size of a Result") {
    CHECK(left().language == 202002);
    CHECK(right().language > 202002);
    CHECK(left().result_size == right().result_size);
}

TEST_CASE("error codes made on two sides compare equal") {
    CHECK(left().code(Errc::overloaded) == right().code(Errc::overloaded));
    CHECK(left().code(Errc::overloaded) == Errc::overloaded);
    CHECK(left().code(Errc::overloaded) != right().code(Errc::closed));
}

TEST_CASE("two sides see one current executor") {
    static Executor* seen = nullptr;
    Executor* const running = left().run([] { seen = right().current(); });
    CHECK(running != nullptr);
    CHECK(seen == running);
    CHECK(right().current() == nullptr);
}

TEST_CASE("two sides share a thread's scheduler and know when it runs") {
    CHECK(left().run([] {}) == right().run([] {}));
    CHECK_THROWS_AS(left().run([] { right().run([] {}); }), std::logic_error);
}

TEST_CASE("two sides share one background thread") {
    CHECK(left().home_thread() != std::this_thread::get_id());
    CHECK(left().home_thread() == right().home_thread());
}

TEST_CASE("pools and tasks and leases and errors cross between two sides") {
    const bool swapped = GENERATE(false, true);
    const Side& one = swapped ? right() : left();
    const Side& other = swapped ? left() : right();
    auto pool = one.make_pool();

    Acquired lease = one.finish(other.acquire(pool));
    CHECK(lease.value().resource() == "it");
    const Acquired late = other.finish(one.acquire(pool));
    CHECK(late.error().code() == other.code(Errc::timed_out));

    other.give_back(std::move(lease).value());
    CHECK(pool.idle_count() == 1);
}

}  // namespace lend::test::linking
