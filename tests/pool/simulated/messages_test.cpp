#include <algorithm>

#include "support/child.hpp"
#include "support/tended.hpp"

namespace lend::test::message_rules {

TEST_CASE("a keyed error gives that key's counts and oldest lease") {
    simulate([]() -> Task<> {
        const auto pool = KeyedPool<int, int>::of(100, 2, [](int) { return 0; });
        auto other = co_await pool.acquire(1);
        co_await sleep(1s);
        const std::string line = std::to_string(__LINE__ + 1);
        auto first = co_await pool.acquire(2);
        auto second = co_await pool.acquire(2);
        auto late = co_await pool.acquire(2).within(1s);
        CHECK(late.error().message() ==
              "timed out after 1 s: 2 of 2 lent, 1 waiting; oldest lease taken at "
              "messages_test.cpp:" +
                  line + "; key \"2\"");

        pool.resize(3);
        auto crowded_out = co_await pool.acquire(3).within(1s);
        CHECK(crowded_out.error().message() ==
              "timed out after 1 s: 0 of 2 lent, 1 waiting; other keys have filled the total; key "
              "\"3\"");
    });
}

TEST_CASE("what a hook throws is the text of the dropped event") {
    const std::string letters = GENERATE("c", "C", "r", "R", "x", "X");
    simulate([&]() -> Task<> {
        auto rig = tended({.check_after = 0s}, letters + "w");
        rig.script->check.throws = rig.script->reset.throws = rig.script->close.throws = true;
        co_await warm(rig.pool, 1);
        (co_await rig.pool.acquire())->discard();
        co_await settle();
        CHECK(rig.script->seen(Event::Kind::dropped).at(0).message == "hook");
    });
}

TEST_CASE("what reusable throws is the text of the dropped event") {
    const int throws_at = GENERATE(1, 2);  // on return, or before it is lent
    std::string text;
    int calls = 0;
    const auto observer = [&](const Event& event) { text += event.text; };
    const auto reusable = [&](int&) {
        if (++calls == throws_at) throw std::runtime_error("bad state");
        return true;
    };
    const auto pool = Pool<int>::of({.observer = observer}, [] { return 0; }, reusable);
    pool.acquire().wait()->give_back();
    CHECK(pool.acquire().wait());
    CHECK(text == "bad state");
}

constexpr const char* forged = "a\": 0 of 1 lent\r\nlend: pool \"\x1b[2J\\";
constexpr std::string_view as_printed = R"(pool "a\": 0 of 1 lent\x0d\nlend: pool \"\x1b[2J\\": )";

TEST_CASE("describe escapes the pool's name") {
    const std::string text = tended({.name = forged}).pool.describe();
    CHECK(text.starts_with(as_printed));
    CHECK(std::count(text.begin(), text.end(), '\n') == 1);
    CHECK(tended({.name = "données"}).pool.describe().starts_with("pool \"données\": "));
}

TEST_CASE("the report of a leak escapes the pool's name") {
    const Exit exit = in_child([] {
        simulate([]() -> Task<> {
            auto rig = tended({.name = forged, .leak_after = 1s});
            auto lease = co_await rig.pool.acquire();
            co_await sleep(2s);
        });
        return true;
    });
    CHECK(mentions(exit.errors, as_printed));
    CHECK(std::count(exit.errors.begin(), exit.errors.end(), '\n') == 1);
}

}  // namespace lend::test::message_rules
