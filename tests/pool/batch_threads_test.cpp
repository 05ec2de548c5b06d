#include <future>
#include <set>
#include <thread>
#include <vector>

#include "support/batching.hpp"
#include "support/catch.hpp"
#include "support/threads.hpp"

namespace lend::test::batch_thread_rules {

TEST_CASE("callers on several schedulers and plain threads each get their own reply") {
    const bool is_plain = GENERATE(false, true);
    const auto [pool, record] = slow_pool(4, 100us);
    Speller speller(pool, is_plain);
    const SchedulerGroup group(2);
    const auto wait_in_turn = [&speller] {
        for (int i = 0; i < 300; ++i) {
            const int number = speller.next();
            speller.judge(number, speller.call(number).wait());
        }
    };
    std::thread first(wait_in_turn);
    std::thread second(wait_in_turn);
    run(scope([&](Scope& callers) -> Task<> {
        for (int i = 0; i < 12; ++i) callers.spawn(on(group[i % 2], speller.keep_calling(200)));
        co_return;
    }));
    first.join();
    second.join();
    CHECK((speller.right == 2 * 300 + 12 * 200 && speller.wrong == 0));
    CHECK(outcome(pool.drain().within(patience).wait()) == success);
}

TEST_CASE("the batch of callers on one thread runs on that thread") {
    std::set<std::thread::id> threads;
    const Batcher<int, int> batcher(counting_pool(2).pool, [&](Counted&, Batch<int, int>& batch) {
        threads.insert(this_thread());
        for (std::size_t i = 0; i < batch.size(); ++i) batch.answer(i, batch[i]);
    });
    CHECK(batcher.call(1).wait().value() == 1);
    const auto [a, b] = run(all(batcher.call(2), batcher.call(3)));
    CHECK((*a == 2 && *b == 3 && threads == std::set{this_thread()}));
}

TEST_CASE("each thread runs its own batch while the pool has a lease for it") {
    std::atomic<int> begun = 0;
    const Batcher<std::thread::id, bool> batcher(counting_pool(6).pool, [&](Counted&, auto& batch) {
        const bool have_all_begun = (++begun, eventually([&] { return begun == 6; }));
        batch.answer(0, have_all_begun && batch[0] == this_thread());
    });
    std::vector<std::future<bool>> callers;
    for (int i = 1; i <= 6; ++i) {
        callers.push_back(std::async(std::launch::async,
                                     [&] { return batcher.call(this_thread()).wait().value(); }));
        REQUIRE(eventually([&] { return begun == i; }));
    }
    for (std::future<bool>& caller : callers) CHECK(caller.get());
}

TEST_CASE("a scheduler that is blocked holds no other thread's call up") {
    const Speller speller(counting_pool(1).pool);
    const auto block = [&]() -> Task<> {
        auto other = std::async(std::launch::async,
                                [&] { return speller.batcher.call(2).within(patience).wait(); });
        CHECK(other.get().value() == "2");
        co_return;
    };
    const auto [own, nothing] = run(all(speller.batcher.call(1), block()));
    CHECK(*own == "1");
}

TEST_CASE("run returns though another thread's call, which was sent with its own, has no answer") {
    const auto pool = counting_pool(1).pool;
    const Batcher<int, int> batcher(pool, [](Counted&, Batch<int, int>& batch) -> Task<> {
        CHECK(batch.size() == 2);
        batch.answer(0, 1);
        co_await sleep(forever);
    });
    auto held = pool.acquire().wait().value();
    std::stop_source stop;
    std::future<Result<int>> other;
    const auto start_other = [&]() -> Task<> {
        other = std::async(std::launch::async,
                           [&] { return batcher.call(2).cancel_on(stop.get_token()).wait(); });
        while (batcher.stats().waiting < 2) co_await sleep(100us);
        held.give_back();
    };
    const auto [own, nothing] = run(all(batcher.call(1), start_other()));
    CHECK(*own == 1);
    stop.request_stop();
    CHECK(other.get().error() == Errc::cancelled);
    CHECK(outcome(pool.drain().within(patience).wait()) == success);
}

}  // namespace lend::test::batch_thread_rules
