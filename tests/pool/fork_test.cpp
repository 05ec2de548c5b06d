// A forked child leaves its parent's resources alone.

#include <optional>

#include "support/child.hpp"
#include "support/either_pool.hpp"

namespace lend::test::fork_rules {

TEST_CASE("a forked child is refused by a pool that was in use and is told why") {
    const auto pool = Pool<int>::of({.name = "db"}, [] { return 0; });
    const auto keyed = KeyedPool<int, int>::of(4, 2, std::negate());
    Balancer<int> balancer;
    balancer.add(pool);
    pool.acquire().wait().value().give_back();
    keyed.acquire(1).wait().value().give_back();
    const auto names_fork = [](const auto& lease) {
        return !lease && lease.error().message().find("fork()") != std::string::npos;
    };
    const Exit exit = in_child([&] {
        return names_fork(pool.acquire().wait()) && names_fork(keyed.acquire(1).wait()) &&
               names_fork(keyed.acquire(2).wait()) && names_fork(balancer.acquire().wait()) &&
               names_fork(pool.with([](int&) {}).wait()) && !pool.try_acquire();
    });
    CHECK(exit.code == 0);
    CHECK(pool.try_acquire());
}

TEST_CASE("a forked child may use a pool that its parent has only made") {
    const auto pool = Pool<int>::of(2, [] { return 7; });
    CHECK(in_child([&] { return pool.acquire().wait().value().resource() == 7; }).code == 0);
}

TEST_CASE("a forked child runs no hook and no destructor on its parent's resources") {
    int touches = 0;
    struct Touch {
        void operator()(int* count) const { ++*count; }
    };
    using Session = std::unique_ptr<int, Touch>;
    const auto touch = [&touches](Session&) { return ++touches > 0; };
    std::optional pool = Pool<Session>::of(
        {}, {.open = [&touches] { return Session(&touches); }, .reusable = touch, .close = touch});
    std::optional given = pool->acquire().wait().value();
    std::optional dropped = pool->acquire().wait().value();
    pool->acquire().wait().value().give_back();
    const Exit exit = in_child([&] {
        touches = 0;
        given->give_back();
        dropped.reset();
        pool->invalidate();
        pool->stop();
        pool.reset();
        return touches == 0;
    });
    CHECK(exit.code == 0);
}

}  // namespace lend::test::fork_rules
