// Resources that cannot be moved, as libpqxx 6's connections cannot.

#include <lend/pool.hpp>

#include <memory>
#include <stdexcept>

#include "support/either_pool.hpp"

namespace lend::test::immovable_rules {

struct Rooted {
    explicit Rooted(int& count) : alive(count) { ++alive; }
    Rooted(const Rooted&) = delete;
    Rooted& operator=(const Rooted&) = delete;
    ~Rooted() { --alive; }

    int& alive;
    const Rooted* const self = this;
};

inline bool is_in_place(const Rooted& rooted) { return rooted.self == &rooted; }

TEST_CASE("a resource that cannot be moved is lent and dropped as any other") {
    int alive = 0;
    const auto plain = [&alive] { return Rooted(alive); };
    const auto awaited = [&alive]() -> Task<Result<std::unique_ptr<Rooted>>> {
        co_return std::make_unique<Rooted>(alive);
    };
    for (const auto& pool :
         {Pool<Rooted>::of({.name = "a"}, plain), Pool<Rooted>::of({.name = "a"}, blocking(plain)),
          Pool<Rooted>::of({.name = "a"}, awaited)}) {
        const Balancer<Rooted> balancer;
        balancer.add(pool);
        CHECK(pool.with(is_in_place).wait().value());
        CHECK(run(balancer.with(is_in_place)).value());
        CHECK(alive == 1);
        pool.drain().wait().value();
        CHECK(alive == 0);
    }
    const auto keyed = KeyedPool<int, Rooted>::of(2, 1, [&alive](int) { return Rooted(alive); });
    CHECK(keyed.with(7, is_in_place).wait().value());
}

TEST_CASE("an open that gives a null pointer for such a resource throws") {
    const auto pool = Pool<Rooted>::of(1, [] { return std::unique_ptr<Rooted>(); });
    CHECK_THROWS_WITH(pool.acquire().wait(), "lend: open gave a null pointer");
    CHECK(pool.open_count() == 0);
}

}  // namespace lend::test::immovable_rules
