// Events, errors and descriptions say who: which resource, which caller and which key.

#include <set>
#include <source_location>
#include <string>

#include "support/either_pool.hpp"

namespace lend::test::identity_rules {

using Kind = Event::Kind;

struct Unprintable {
    bool operator==(const Unprintable&) const = default;
};

}  // namespace lend::test::identity_rules

template <>
struct std::hash<lend::test::identity_rules::Unprintable> {
    std::size_t operator()(lend::test::identity_rules::Unprintable) const noexcept { return 0; }
};

namespace lend::test::identity_rules {

TEST_CASE("a lease knows its resource's number and how long that had been idle") {
    on_either_pool({.maximum = 2, .check_after = 1s}, GENERATE("", "u", "OCR"),
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       script.failures = 1;
                       (void)co_await pool.acquire();
                       auto first = (co_await pool.acquire()).value();
                       const auto second = (co_await pool.acquire()).value();
                       CHECK((first.id() == 1 && second.id() == 2 && first.idle_for() == 0s));
                       co_await sleep(1s);
                       first.give_back();
                       co_await sleep(3s);
                       first = (co_await pool.acquire()).value();
                       CHECK(first.idle_for() == 3s);

                       const auto ends =
                           co_await all(pool.acquire(), after(1s, [&] { first.give_back(); }));
                       CHECK(std::get<0>(ends).value().idle_for() == 0s);
                       CHECK((first.id() == 1 && first.idle_for() == 3s));
                   });
}

TEST_CASE("each event names its resource and its caller's tag and its key") {
    on_either_pool({.maximum = 1, .max_waiters = 1, .leak_after = 1s}, "w",
                   [](const EitherPool& pool, Script& script) -> Task<> {
                       script.failures = 1;
                       (void)co_await pool.acquire();
                       auto lease = co_await pool.acquire_as({.tag = 11});
                       co_await all(pool.acquire_as({.tag = 12}, 2s), pool.acquire_as({.tag = 13}));
                       lease.value().give_back();
                       (co_await pool.acquire()).value().give_back();
                       (co_await pool.acquire_as({.tag = 14})).value().fail();

                       std::string log;
                       for (const Seen& event : script.events) {
                           CHECK(event.key_text == (pool.keyed ? "7" : ""));
                           log += std::to_string(event.resource) + '/' + std::to_string(event.tag) +
                                  ' ';
                       }
                       // Failed and opened; lent, rejected, leak, timed out, returned; twice more;
                       // dropped.
                       CHECK(log == "0/0 1/0 1/11 0/13 1/11 0/12 1/11 1/0 1/0 1/14 1/14 1/14 ");
                   });
}

TEST_CASE("an acquire that an enclosing limit unwinds raises timed_out with the explanation") {
    on_either_pool({.maximum = 1}, "w", [](const EitherPool& pool, Script& script) -> Task<> {
        const auto held = co_await pool.acquire();
        (void)co_await pool.acquire_as({.tag = 5}).within(30ms);
        std::stop_source stop;
        co_await all(pool.acquire().cancel_on(stop.get_token()).within(1s),
                     after(1ms, [&] { stop.request_stop(); }));

        const std::vector<Seen> events = script.seen(Kind::timed_out);
        REQUIRE(events.size() == 1);
        CHECK((events[0].duration == 30ms && events[0].tag == 5 &&
               events[0].error == Errc::timed_out));
        CHECK(events[0].message.starts_with(
            "timed out after 30 ms: 1 of 1 lent, 1 waiting; oldest lease"));
    });
}

TEST_CASE("describe lists who waits and where") {
    simulate([]() -> Task<> {
        using Keyed = KeyedPool<std::string, int>;
        const auto pool = Keyed::of(1, 1, [](const std::string&) { return 0; });
        const std::string eu = "eu";
        const std::string forged = "us\"\n";
        const auto held = co_await pool.acquire(eu, {.tag = 4}, {"a.cpp", 1});
        co_await sleep(1s);
        std::string text;
        const auto second = [&]() -> Task<> {
            co_await sleep(3ms);
            (void)co_await pool.acquire(eu, {"c.cpp", 3});
        };
        co_await race(pool.acquire(forged, {.tag = 5}, {"b.cpp", 2}), second(),
                      after(5ms, [&] { text = pool.describe(); }));
        CHECK(text ==
              "pool: 1 of 1 lent, 2 waiting, 0 idle\n"
              "  held for 1.005 s, taken at a.cpp:1, tag 4, key \"eu\"\n"
              "  waiting for 5 ms, at b.cpp:2, tag 5, key \"us\\\"\\n\"\n"
              "  waiting for 2 ms, at c.cpp:3, key \"eu\"\n");
    });
}

TEST_CASE("describe lists a thousand waiters and counts the rest") {
    on_either_pool({.maximum = 1}, "", [](const EitherPool& pool, Script&) -> Task<> {
        std::string text;
        co_await all(pool.crowd(1011, 1s), after(1ms, [&] { text = pool->describe(); }));
        CHECK(std::count(text.begin(), text.end(), '\n') == 1003);
        CHECK(text.ends_with("\n  and 10 more waiting\n"));
    });
}

template <class Key>
std::string refusal_for(const Key& key) {
    const auto refuse = [](const Key&) { return Result<int>(fail(std::errc::connection_refused)); };
    return KeyedPool<Key, int>::of(1, 1, refuse).acquire(key).wait().error().message();
}

TEST_CASE("an error names its key if that can be printed") {
    enum class Region : unsigned char { north = 3 };
    const std::string refused = "could not open a resource: " + refused_text();
    CHECK(refusal_for(std::string("db\n1")) == refused + "; key \"db\\n1\"");
    CHECK(refusal_for(Region::north) == refused + "; key \"3\"");
    CHECK(refusal_for(Unprintable()) == refused);
    CHECK(refusal_for(static_cast<const char*>(nullptr)) == refused);
}

TEST_CASE("a Place converts from a source location") {
    struct Location {
        [[nodiscard]] static const char* file_name() { return "caller.cpp"; }
        [[nodiscard]] static unsigned line() { return 12; }
    };
    const Rig rig = counting_pool(3);
    const auto lease = rig.pool.acquire(Location()).wait();
    CHECK(mentions(rig.pool.describe(), "taken at caller.cpp:12\n"));
    CHECK(outcome(rig.pool.acquire(AcquireOptions()).wait()) == success);
#ifdef __cpp_lib_source_location
    CHECK(Place(std::source_location::current()).line == __LINE__);
#endif
}

TEST_CASE("a key has statistics of its own and the pool's outlast it") {
    simulate([]() -> Task<> {
        const EitherPool rig(true, {.name = "hosts", .maximum = 2}, "");
        const auto& pool = *rig.keyed;
        auto one = (co_await pool.acquire(1)).value();
        co_await rig.crowd(3, 5ms);
        (co_await pool.acquire(7)).value().discard();

        const Stats seven = pool.stats(7);
        CHECK((seven.name == "hosts" && seven.maximum == 2 && seven.idle == 1 && seven.lent == 0));
        CHECK((seven.acquired == 4 && seven.opened == 2 && seven.discarded == 1 &&
               seven.use_time.count == 4));
        CHECK((pool.stats(1).lent == 1 && pool.stats(1).acquired == 1 &&
               pool.stats(1).use_time.count == 0));
        CHECK((pool.stats(2).maximum == 2 && pool.stats(2).acquired == 0));

        one.close();
        const Stats all = pool.stats();
        CHECK((pool.stats(1).acquired == 0 && all.acquired == 5 && all.dropped == 2));
        CHECK(all.dropped_by_reason[static_cast<std::size_t>(DropReason::unsettled)] == 1);
        CHECK(all.use_time.sum == 20ms + 5ms);
    });
}

TEST_CASE("each reason for a drop has a name of its own") {
    std::set<std::string_view> names;
    for (int i = 0; i <= static_cast<int>(DropReason::lost); ++i)
        names.insert(to_string(static_cast<DropReason>(i)));
    CHECK(names.size() == 16);
    CHECK((to_string(DropReason::not_reusable) == "not_reusable" &&
           to_string(DropReason::max_uses) == "max_uses" &&
           to_string(DropReason::made_room) == "made_room"));
}

}  // namespace lend::test::identity_rules
