// Pools and tasks inside an event loop that is not lend's.

#include <lend/workers/task_pool.hpp>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "support/hosted.hpp"
#include "support/tended.hpp"
#include "support/threads.hpp"

namespace lend::test::host_rules {

using Clock = std::chrono::steady_clock;

/// The least that an event loop has: a wake-up from any thread, and perhaps a timer.
class EventLoop {
public:
    explicit EventLoop(bool has_timer = true) {
        const auto wake = [this] {
            const std::lock_guard guard(mutex_);
            is_woken_ = true;
            woken_.notify_one();
        };
        // As a timer of whole milliseconds may, it fires early.
        const auto wake_at = [this](Clock::time_point time) {
            due = time == Clock::time_point::max() ? time : time - 500us;
        };
        has_timer ? home.emplace(wake, wake_at) : home.emplace(wake);
    }

    template <class Done>
    void run_until(Done done) {
        const Clock::time_point end = Clock::now() + patience;
        while (!done()) {
            std::unique_lock lock(mutex_);
            if (!woken_.wait_until(lock, std::min(due, end), [this] { return is_woken_; })) {
                REQUIRE(Clock::now() < end);
                due = Clock::time_point::max();
            }
            is_woken_ = false;
            lock.unlock();
            home->turn();
        }
    }

    Clock::time_point due = Clock::time_point::max();

private:
    std::mutex mutex_;
    std::condition_variable woken_;
    bool is_woken_ = false;

public:
    std::optional<HostExecutor> home;
};

bool serves_fifty_on_one_thread(bool has_timer) {
    EventLoop loop(has_timer);
    const FiftyCallers callers;
    loop.run_until([&] { return callers.is_over(); });
    return callers.stayed_here();
}

TEST_CASE("callers and hooks and timers all stay on a host's thread") {
    CHECK(serves_fifty_on_one_thread(GENERATE(false, true)));
}

TEST_CASE("a task pool runs its jobs on the host of the thread that makes or first calls it") {
    const TaskPoolOptions options{.queue_size = GENERATE(0, 1)};
    std::optional<TaskPool> pool;
    if (GENERATE(false, true)) pool.emplace(options);
    EventLoop loop;
    if (!pool) pool.emplace(options);
    std::thread::id worker;
    const auto job = [&]() -> Task<> {
        worker = this_thread();
        co_return;
    };
    bool is_drained = false;
    const auto use = [&]() -> Eager {
        const auto accepted = co_await pool->exec(job);
        co_await pool->drain();
        is_drained = accepted.has_value();
    };
    const Eager caller = use();
    loop.run_until([&] { return is_drained; });
    CHECK(worker == this_thread());
}

TEST_CASE("a task pool closes when the host that it picked is destroyed") {
    TaskPool pool;
    const auto job = []() -> Task<> { co_return; };
    const auto exec = [&]() -> Eager { static_cast<void>(co_await pool.exec(job)); };
    {
        const EventLoop loop;
        const Eager caller = exec();
    }
    CHECK(outcome(pool.exec(job).wait()) == Errc::closed);
}

TEST_CASE("with the host's own timer lend starts no thread") {
    const auto before = thread_count();
    CHECK(serves_fifty_on_one_thread(true));
    CHECK(thread_count() <= before);  // an earlier test's threads may still be ending
}

TEST_CASE("open_timeout answers the caller of an open that cannot be cancelled") {
    EventLoop loop;
    Gate gate;
    const auto pool = Pool<int>::of({.maximum = 1, .open_timeout = 1ms},
                                    [&gate] { return Gate::Awaiter{&gate}; });
    std::optional<std::error_code> answer;
    const Ticket ticket =
        loop.home->start(pool.acquire(), [&](const auto& lease) { answer = outcome(lease); });
    loop.run_until([&] { return answer.has_value(); });
    CHECK(*answer == Errc::timed_out);
    CHECK(pool.stats().opening == 1);

    gate.open(7);
    loop.run_until([&] { return pool.stats().opening == 0; });
    CHECK(pool.try_acquire().value().resource() == 7);
}

TEST_CASE("a host's timer is released when nothing is due") {
    EventLoop loop;
    std::optional<Ticket> ticket = loop.home->start(sleep(1h), [] {});
    loop.run_until([&] { return loop.due != Clock::time_point::max(); });
    ticket.reset();
    loop.home->turn();
    CHECK(loop.due == Clock::time_point::max());
}

TEST_CASE("start calls back in a later turn on the host's thread whoever gives back") {
    EventLoop loop;
    const Rig rig = counting_pool(1);
    std::optional<Acquired> first;
    loop.home->start(rig.pool.acquire(), [&](Acquired lease) { first = std::move(lease); })
        .detach();
    CHECK_FALSE(first);
    loop.run_until([&] { return first.has_value(); });

    std::optional<std::thread::id> where;
    const Ticket ticket =
        loop.home->start(rig.pool.acquire(), [&](Acquired) { where = this_thread(); });
    const std::jthread giver([&] { first->value().give_back(); });
    loop.run_until([&] { return where.has_value(); });
    CHECK(where == this_thread());
}

TEST_CASE("destroying a ticket cancels its wait and loses no resource") {
    const int turns = GENERATE(0, 1);
    const bool is_granted = GENERATE(false, true);
    EventLoop loop;
    const Rig rig = counting_pool(1);
    auto held = rig.pool.acquire().wait().value();
    std::string trace;
    {
        const Ticket wait = loop.home->start(rig.pool.acquire(), [&](Acquired) { trace += '!'; });
        const Ticket task = loop.home->start(hang(trace, 'u'), [&] { trace += '!'; });
        if (turns > 0) loop.home->turn();
        if (is_granted) held.give_back();
    }
    CHECK(trace == (turns > 0 ? "u" : ""));
    held.give_back();
    loop.home->turn();
    CHECK((rig.pool.idle_count() == 1 && rig.record->opens == 1 && !mentions(trace, "!")));
}

TEST_CASE("what a started task throws goes to on_error or else out of turn") {
    EventLoop loop;
    int errors = 0;
    loop.home
        ->start(
            throw_after(0s, "first"), [](int) {}, [&](const std::exception_ptr&) { ++errors; })
        .detach();
    loop.run_until([&] { return errors == 1; });
    loop.home->start(throw_after(0s, "second"), [](int) {}).detach();
    CHECK_THROWS_WITH(loop.run_until([] { return false; }), "second");
    loop.home->start(value_now(1), [&](int value) { errors += value, loop.home->turn(); }).detach();
    loop.run_until([&] { return errors == 2; });
}

TEST_CASE("a host and its pool and its tickets may end in any order") {
    std::array order{0, 1, 2};
    const bool is_named = GENERATE(false, true);
    do {
        EventLoop loop(false);
        std::optional<Rig> rig = slow_pool(1, 1h, is_named ? &*loop.home : nullptr);
        const auto record = rig->record;
        std::error_code answer = Errc::closed;
        std::optional<Ticket> ticket = loop.home->start(
            rig->pool.acquire(), [&](const Acquired& lease) { answer = outcome(lease); });
        loop.run_until([&] { return record->alive == 1; });
        for (const int which : order) {
            if (which == 0) loop.home.reset();
            if (which == 1) rig.reset();
            if (which == 2) ticket.reset();
        }
        CHECK(answer == Errc::closed);
        CHECK(eventually([&] { return record->alive == 0; }));
    } while (std::next_permutation(order.begin(), order.end()));
}

TEST_CASE("a host that ends calls no callback and loses no resource") {
    const Rig rig = counting_pool(1);
    int calls = 0;
    {
        EventLoop loop;
        loop.home->start(rig.pool.acquire(), [&](auto) { ++calls; }).detach();
    }
    CHECK(calls == 0);
    CHECK(rig.pool.idle_count() == 1);
}

TEST_CASE("a ticket that is destroyed on another thread waits for its running callback") {
    EventLoop loop;
    std::atomic<bool> has_begun = false;
    std::atomic<bool> has_ended = false;
    bool had_ended = false;
    Ticket ticket = loop.home->start(yield(), [&] {
        has_begun = true;
        std::this_thread::sleep_for(20ms);
        has_ended = true;
    });
    std::jthread other([&] {
        if (eventually([&] { return has_begun.load(); })) ticket = {};
        had_ended = has_ended;
    });
    loop.run_until([&] { return has_ended.load(); });
    other.join();
    CHECK(had_ended);
}

TEST_CASE("a host needs its callables") {
    CHECK_THROWS_AS(HostExecutor(nullptr), std::invalid_argument);
    CHECK_THROWS_AS(HostExecutor([] {}, nullptr), std::invalid_argument);
}

/// Stands for a runtime's queue of coroutines to resume.
struct Post {
    void operator()(std::coroutine_handle<> coroutine) const { *posted = coroutine.address(); }
    std::atomic<void*>* posted;
};

Eager borrow_and_sleep(CountingPool pool, Post post, int& steps) {
    auto lease = co_await pool.acquire().within(patience).resume_on(post);
    steps += lease ? 1 : 0;
    co_await sleep(1ms).resume_on(post);
    ++steps;
}

TEST_CASE("resume_on hands a coroutine that has waited to its own runtime") {
    const bool must_wait = GENERATE(false, true);
    const Rig rig = counting_pool(1);
    auto held = rig.pool.acquire().wait().value();
    if (!must_wait) held.give_back();
    std::atomic<void*> posted = nullptr;
    int steps = 0;
    const Eager caller = borrow_and_sleep(rig.pool, Post{&posted}, steps);
    held.give_back();
    for (int expected = must_wait ? 0 : 1; expected < 2; ++expected) {
        REQUIRE(eventually([&] { return posted != nullptr; }));
        CHECK(steps == expected);
        std::coroutine_handle<>::from_address(posted.exchange(nullptr)).resume();
    }
    CHECK(steps == 2);
}

/// Another library's stop token. As with an `inplace_stop_token`, its source counts who follows it.
struct OwnToken {
    template <class F>
    class Callback {
    public:
        Callback(OwnToken token, F f)
            : followers_(*token.followers), inner_(token.inner, std::move(f)) {
            ++followers_;
        }
        ~Callback() { --followers_; }

    private:
        std::atomic<int>& followers_;
        std::stop_callback<F> inner_;
    };

    template <class F>
    using callback_type =
        Callback<F>;  // NOLINT(readability-identifier-naming): the standard's name

    [[nodiscard]] bool stop_requested() const noexcept { return inner.stop_requested(); }

    std::stop_token inner;
    std::atomic<int>* followers;
};

Eager wait_under(CountingPool pool, bool queues, const OwnToken& token, std::error_code& answer,
                 int& followers) {
    if (queues) {
        const auto lease = co_await pool.acquire().cancel_on(token);
        answer = outcome(lease);
    } else {
        const auto slept = co_await sleep(forever).cancel_on(token);
        answer = outcome(slept);
    }
    followers = *token.followers;
}

TEST_CASE("cancel_on takes any stop token and lets go of it when the wait ends") {
    const bool queues = GENERATE(false, true);
    const bool is_destroyed = GENERATE(false, true);
    EventLoop loop;
    const Rig rig = counting_pool(1);
    const auto held = rig.pool.acquire().wait();
    std::stop_source source;
    std::atomic<int> followers = 0;
    const OwnToken token{source.get_token(), &followers};
    std::error_code answer;
    int followers_after = -1;
    Eager caller = wait_under(rig.pool, queues, token, answer, followers_after);
    loop.home->turn();
    CHECK(followers == 1);
    if (is_destroyed) {
        caller.destroy();
        CHECK(followers == 0);
    } else {
        source.request_stop();
        loop.run_until([&] { return followers_after >= 0; });
        CHECK((answer == Errc::cancelled && followers_after == 0));
        CHECK(outcome(rig.pool.acquire().cancel_on(token).wait()) == Errc::cancelled);
    }
}

TEST_CASE("a task that computes between its yields leaves turns for the host") {
    EventLoop loop;
    int steps = 0;
    const auto compute = [&steps]() -> Task<> {
        for (; steps < 3; ++steps) {
            std::this_thread::sleep_for(2 * detail::longest_tick);
            co_await yield();
        }
    };
    const Ticket ticket = loop.home->start(compute(), [] {});
    loop.home->turn();
    CHECK(steps == 0);
    loop.run_until([&] { return steps == 3; });
}

}  // namespace lend::test::host_rules
