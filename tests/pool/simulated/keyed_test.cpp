#include "support/tended.hpp"

namespace lend::test::keyed_rules {

/// Its token counts the copies that the pool keeps. All keys collide, to test equality too.
struct Key {
    int number = 0;
    std::shared_ptr<int> token{};
    bool operator==(const Key& other) const { return number == other.number; }
};

}  // namespace lend::test::keyed_rules

template <>
struct std::hash<lend::test::keyed_rules::Key> {
    std::size_t operator()(const lend::test::keyed_rules::Key&) const noexcept { return 0; }
};

namespace lend::test::keyed_rules {

using Keyed = KeyedPool<Key, Counted>;

struct KeyedRig {
    KeyedRig(int total, PoolOptions options, std::string_view letters = "")
        : pool((watch(options, script, letters),
                Keyed::of(total, std::move(options),
                          scripted_hooks<Keyed::Hooks>(script, letters)))) {}

    [[nodiscard]] auto acquire(int number) const {
        const Key key{number, token};
        return pool.acquire(key);
    }
    [[nodiscard]] long keys_kept() const { return token.use_count() - 1; }

    std::shared_ptr<int> token = std::make_shared<int>();
    std::shared_ptr<Script> script = std::make_shared<Script>();
    Keyed pool;
};

TEST_CASE("each key opens and reuses its own resources up to its own maximum") {
    simulate([]() -> Task<> {
        auto record = std::make_shared<Record>();
        const auto open = [record](const Key& key) {
            auto resource = Counted(record).finish_opening();
            resource->uses = key.number;
            return resource;
        };
        const auto pool = Keyed::of(9, 1, open, &Counted::reusable);
        const Key one{1};
        const Key two{2};
        auto first = co_await pool.acquire(one);
        auto late = co_await pool.acquire(one).within(1s);
        auto second = co_await pool.acquire(two);
        CHECK(outcome(late) == Errc::timed_out);
        CHECK((first->resource().uses == 1 && second->resource().uses == 2));
        first->give_back();
        CHECK(!pool.try_acquire(two));
        CHECK(pool.try_acquire(one).value().resource().id == 1);
        CHECK(pool.maximum() == 9);
    });
}

TEST_CASE("a KeyedPool refuses min_idle") {
    CHECK_THROWS_WITH(KeyedRig(4, {.min_idle = 1}),
                      "lend: PoolOptions::min_idle must be 0 in a KeyedPool");
}

TEST_CASE("ten idle under one key make room for ten callers of another") {
    const char* letters = GENERATE("w", "OXw");
    simulate([&]() -> Task<> {
        const KeyedRig rig(10, {}, letters);
        rig.script->close.time = 100ms;
        std::array<Answer, 10> answers;
        for (const int key : {1, 2}) {
            co_await scope([&](Scope& callers) -> Task<> {
                for (Answer& answer : answers) callers.spawn(ask(rig.acquire(key), answer, 1s));
                co_return;
            });
        }
        for (const Answer& answer : answers) CHECK((answer.id > 10 && answer.waited <= 100ms));
        CHECK(rig.script->peak == 10);
        CHECK(rig.script->dropped_for(DropReason::made_room) == 10);
        CHECK(rig.keys_kept() == 1);
    });
}

TEST_CASE("callers of different keys are served oldest first") {
    const char* letters = GENERATE("", "O", "uOXR");
    simulate([&]() -> Task<> {
        const KeyedRig rig(1, {}, letters);
        std::array<Answer, 8> answers;
        co_await scope([&](Scope& callers) -> Task<> {
            for (std::size_t i = 0; const int key : {1, 1, 2, 1, 3, 3, 2, 1})
                callers.spawn(ask(rig.acquire(key), answers[i++], 1s));
            co_return;
        });
        for (int i = 0; const Answer& answer : answers) CHECK(answer.waited == 1s * i++);
        CHECK(rig.script->opens == 6);
    });
}

TEST_CASE("a key that holds nothing is forgotten however that came about") {
    simulate([]() -> Task<> {
        const KeyedRig rig(1, {.idle_timeout = 1min}, "O");
        Answer answer;
        rig.script->failures = 1;
        co_await ask(rig.acquire(1), answer);
        CHECK(!rig.pool.try_acquire({2, rig.token}));
        rig.pool.invalidate({3, rig.token});
        static_cast<void>(rig.acquire(4));
        CHECK(rig.keys_kept() == 0);
        auto held = co_await rig.acquire(5);
        co_await ask(rig.acquire(6).within(1s), answer);
        held->give_back();
        CHECK(rig.keys_kept() == 1);
        co_await sleep(2min);
        CHECK(rig.keys_kept() == 0);
    });
}

TEST_CASE("invalidating a key leaves the other keys alone") {
    simulate([]() -> Task<> {
        const KeyedRig rig(9, {}, "x");
        Answer answer;
        auto held = co_await rig.acquire(1);
        for (const int key : {1, 2}) co_await ask(rig.acquire(key), answer);
        rig.pool.invalidate({1});
        held->give_back();
        CHECK(rig.script->trace == "x2x1");
        rig.pool.invalidate();
        CHECK(rig.script->alive == 0);
    });
}

TEST_CASE("one key fails fast while another opens") {
    simulate([]() -> Task<> {
        const KeyedRig rig(9, {.fail_fast_after = 1});
        rig.script->failures = 1;
        std::array<Answer, 3> a;
        for (std::size_t i = 0; const int key : {1, 2, 1}) co_await ask(rig.acquire(key), a[i++]);
        CHECK(a[0].code == Errc::open_failed);
        CHECK(a[1].code == success);
        CHECK(a[2].code == Errc::unavailable);
        co_await sleep(50ms);
        co_await ask(rig.acquire(1), a[0]);
        CHECK(a[0].code == success);
    });
}

TEST_CASE("a key whose callers are shed leaves nothing behind") {
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        const KeyedRig rig(1, {.shed_after = 5ms}, letters);
        auto held = co_await rig.acquire(1);
        Answer answer;
        co_await ask(rig.acquire(2), answer);
        CHECK(answer.code == Errc::overloaded);
        CHECK(rig.keys_kept() == 1);
        held->give_back();
        co_await sleep(1s);
        CHECK(rig.pool.idle_count() == 1);
        CHECK(rig.script->attempts == 1);
    });
}

TEST_CASE("room that goes to an older key is no break in another key's queue") {
    const char* letters = GENERATE("", "O");
    const bool resizes = GENERATE(false, true);
    simulate([&]() -> Task<> {
        const KeyedRig rig(1, {.shed_after = 5ms}, letters);
        auto held = co_await rig.acquire(1);
        Answer older;
        Answer younger;
        const auto free_one = [&] { resizes ? rig.pool.resize(2) : held->discard(); };
        co_await all(ask(rig.acquire(2), older, 1min), ask(rig.acquire(1), younger),
                     after(10ms, free_one));
        CHECK(older.waited == 10ms);
        CHECK(younger.code == Errc::overloaded);
        CHECK(younger.waited == 50ms);
    });
}

TEST_CASE("a key whose callers wait only for their opens is not shed") {
    simulate([]() -> Task<> {
        const KeyedRig rig(3, {.max_opening = 1, .shed_after = 1ms}, "OX");
        std::array<Answer, 3> a;
        co_await ask(rig.acquire(1), a[0]);
        rig.script->open_time = rig.script->close.time = 1s;
        co_await all(ask(rig.acquire(2), a[0], 1min), ask(rig.acquire(2), a[1], 1min),
                     ask(rig.acquire(2), a[2], 1min));
        for (const Answer& answer : a) CHECK(answer.code == success);
    });
}

TEST_CASE("a key that max_opening holds back is shed once other keys fill the total") {
    const bool breaks = GENERATE(false, true);
    simulate([&]() -> Task<> {
        const KeyedRig rig(2, {.max_opening = 1, .shed_after = 5ms}, "O");
        std::array<Answer, 2> a;
        const auto other_key = [&]() -> Task<> {
            co_await sleep(10ms);
            rig.script->open_time = 0s;
            auto lease = co_await rig.acquire(2);
            if (breaks) {
                co_await sleep(20ms);
                lease->give_back();
                co_await sleep(10ms);
                lease = co_await rig.acquire(2);
            }
            co_await sleep(1min);
        };
        rig.script->open_time = 1s;
        co_await all(ask(rig.acquire(1), a[0]), ask(rig.acquire(1), a[1]), other_key());
        CHECK(a[0].code == success);
        CHECK(a[1].code == Errc::overloaded);
        CHECK(a[1].waited == (breaks ? 90ms : 60ms));
    });
}

}  // namespace lend::test::keyed_rules
