// It defines the background home itself, as a thread that takes turns too.
#define LEND_COMPILED 1

#include <lend/pool.hpp>
#include <lend/pool/keyed/definitions.hpp>
#include <lend/pool/manager/definitions.hpp>
#include <lend/scheduler/backend/turns.hpp>
#include <lend/sync.hpp>

#include <sanitizer/common_interface_defs.h>
#include <sched.h>

#include <iomanip>
#include <iostream>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "search/schedules/baton.hpp"
#include "search/schedules/stage.hpp"
#include "support/foreign.hpp"
#include "support/outcome.hpp"

namespace lend::test {
namespace {

using namespace std::chrono_literals;

enum class Kind { thread, task };

std::optional<Stage> background;
int alive = 0;  // resources
bool is_held = false;

struct Counter {
    void operator()(int* count) const noexcept { --*count; }
};
using Resource = std::unique_ptr<int, Counter>;
using Acquired = Result<Lease<Resource>, PoolError<std::error_code>>;

Resource open_now() {
    require(++alive == 1, "never above the maximum");
    return Resource(&alive);
}

Task<Resource> open_at_home() {
    Resource resource = open_now();
    co_await yield();
    co_return resource;
}

Task<> close_at_home(Resource&) { co_await yield(); }

void use(Lease<Resource>& lease) {
    require(lease.resource() != nullptr && !std::exchange(is_held, true), "one holder at a time");
    detail::switch_point();
    is_held = false;
    lease.give_back();
}

std::error_code take(Acquired lease) {
    if (lease) use(*lease);
    return outcome(lease);
}

template <class Wait, class Then>
Task<> await_then(Wait wait, Then then) {
    then(co_await std::move(wait));
}

/// Waits as a plain thread or as a task does.
template <class Wait, class Then>
void wait_as(Kind kind, Wait wait, Then then) {
    if (kind == Kind::thread) return then(wait.wait());
    Stage().run(await_then(std::move(wait), then));
}

/// A thread's limit is real, so it must be over at once. A task's goes through its timer.
Duration moment(Kind kind) { return kind == Kind::thread ? 0ms : 1ms; }

/// A pool of one. At its end, nothing may be lost.
struct World {
    explicit World(Pool<Resource>::Hooks hooks = {.open = open_now}, Executor* home = nullptr) {
        pool.emplace(Pool<Resource>::of({.maximum = 1, .home = home}, std::move(hooks)));
    }

    Lease<Resource> hold() { return pool->acquire().wait().value(); }

    void borrow(Kind kind, Duration limit = forever) {
        wait_as(kind, pool->acquire().within(limit).cancel_on(stop.get_token()),
                [this](Acquired lease) { answer = take(std::move(lease)); });
    }

    std::error_code end(bool stopped = false) {
        baton.await_quiet();
        if (pool) {
            const Stats stats = pool->stats();
            require(stats.lent + stats.waiting + stats.opening + stats.servicing == 0 &&
                        stats.idle == alive && stats.opened - stats.dropped == alive,
                    "the counts add up");
            require(take(pool->acquire().wait()) == (stopped ? Errc::closed : success),
                    "the slot can be taken again");
        }
        pool.reset();
        return answer;
    }

    std::optional<Pool<Resource>> pool;
    std::stop_source stop;
    std::error_code answer = make_error_code(std::errc::operation_in_progress);
};

std::error_code against_timeout(Kind kind) {
    World world;
    auto lease = world.hold();
    // The giver queues again, so a grant that the timeout swallowed would leave it asleep.
    baton.race({[&] { world.borrow(kind, moment(kind)); },
                [&] {
                    use(lease);
                    require(take(world.pool->acquire().wait()) == success, "the next is served");
                }});
    return world.end();
}

std::error_code against_cancel(Kind kind) {
    World world;
    auto lease = world.hold();
    baton.race({[&] { world.borrow(kind); }, [&] { lease.give_back(); },
                [&] { world.stop.request_stop(); }});
    return world.end();
}

std::error_code against_stop(Kind kind) {
    World world;
    auto lease = world.hold();
    baton.race(
        {[&] { world.borrow(kind); }, [&] { lease.give_back(); }, [&] { world.pool->stop(); }});
    require(alive == 0, "a stopped pool keeps nothing");
    return world.end(true);
}

/// A handle must live until its acquire is awaited, so the other parts begin after that.
std::error_code race_once_queued(World& world, Kind kind, const Baton::Part& first,
                                 const Baton::Part& second) {
    baton.launch([&] { world.borrow(kind); });
    baton.await_quiet();
    baton.race({first, second});
    return world.end();
}

std::error_code against_last_handle(Kind kind) {
    World world;
    auto lease = world.hold();
    return race_once_queued(world, kind, [&] { lease.give_back(); }, [&] { world.pool.reset(); });
}

/// With the lease gone too, only the waiter keeps the pool's memory alive.
std::error_code cancel_against_last_handle(Kind kind) {
    World world;
    auto lease = world.hold();
    const auto let_go = [&] {
        world.pool.reset();
        lease.give_back();
    };
    return race_once_queued(world, kind, let_go, [&] { world.stop.request_stop(); });
}

/// The home is destroyed while it has a close and an open to run for the waiter.
std::error_code against_destroyed_home(Kind kind) {
    std::optional<Stage> home(std::in_place);
    World world({.open = open_now, .close = close_at_home}, &*home);
    auto lease = world.hold();
    return race_once_queued(world, kind, [&] { lease.discard(); }, [&] { home.reset(); });
}

/// The run that the pool picked returns while the waiter's open is on its way there, or under way.
std::error_code open_against_returning_home(Kind kind) {
    World world({.open = open_at_home});
    const auto visit = [&]() -> Task<> {
        require(!world.pool->try_acquire() || alive == 1, "only what is open is lent");
        co_await yield();
    };
    baton.race({[&] { world.borrow(kind); }, [&] { Stage().run(visit()); }});
    return world.end();
}

Eager borrow_as_foreigner(World& world) { world.answer = take(co_await world.pool->acquire()); }

/// Another library's coroutine has no executor, so it follows the pool to its next home.
std::error_code foreigner_against_destroyed_home(Kind) {
    std::optional<Stage> home(std::in_place);
    World world({.open = open_now}, &*home);
    auto lease = world.hold();
    const Eager foreigner = borrow_as_foreigner(world);
    baton.race({[&] { lease.give_back(); }, [&] { home.reset(); }});
    return world.end();
}

/// The task is cancelled from outside, so a grant that it has not taken yet must go on.
std::error_code against_unwinding(Kind) {
    World world;
    auto lease = world.hold();
    const auto borrow = [&]() -> Task<> {
        static_cast<void>(take(co_await world.pool->acquire()));
    };
    const auto note = [&](Result<void> result) { world.answer = outcome(result); };
    baton.race({[&] { Stage().run(await_then(borrow().cancel_on(world.stop.get_token()), note)); },
                [&] {
                    lease.give_back();
                    world.stop.request_stop();
                }});
    return world.end();
}

std::error_code permit_against_timeout(Kind kind) {
    Permits permits(1);
    auto held = permits.try_acquire();
    std::error_code answer;
    const auto note = [&](Result<Permit> permit) { answer = outcome(permit); };
    baton.race({[&] { wait_as(kind, permits.acquire().within(moment(kind)), note); },
                [&] { held.reset(); }});
    require(permits.available() == 1 && permits.waiting() == 0, "the permit is back");
    return answer;
}

std::error_code send_against_timeout(Kind kind) {
    Channel<int> channel(1);
    std::error_code answer;
    const auto note = [&](Result<int> item) { answer = outcome(item); };
    baton.race({[&] { wait_as(kind, channel.receive().within(moment(kind)), note); },
                [&] { channel.send(7).wait().value(); }});
    require(channel.try_receive().has_value() == (answer != success), "the item arrives once");
    return answer;
}

struct Scenario {
    std::string name;
    std::error_code (*body)(Kind);
    Kind kind;
    std::set<std::error_code> answers;  // each must come up, or the race was never run
};

std::vector<Scenario> scenarios() {
    std::vector<Scenario> all;
    const auto both = [&](const std::string& name, auto body, std::set<std::error_code> answers) {
        all.push_back({name + ", thread", body, Kind::thread, answers});
        all.push_back({name + ", task", body, Kind::task, answers});
    };
    both("give-back against timeout", against_timeout, {success, Errc::timed_out});
    both("give-back against cancel", against_cancel, {success, Errc::cancelled});
    both("give-back against stop", against_stop, {success, Errc::closed});
    both("give-back against the last handle", against_last_handle, {success, Errc::closed});
    both("cancel against the last handle", cancel_against_last_handle,
         {Errc::cancelled, Errc::closed});
    both("discard against a destroyed home", against_destroyed_home, {success});
    both("open against a returning home", open_against_returning_home, {success});
    both("permit against timeout", permit_against_timeout, {success, Errc::timed_out});
    both("send against timeout", send_against_timeout, {success, Errc::timed_out});
    all.push_back({"give-back against unwinding, task",
                   against_unwinding,
                   Kind::task,
                   {success, Errc::cancelled}});
    all.push_back({"give-back against a destroyed home, foreign coroutine",
                   foreigner_against_destroyed_home,
                   Kind::task,
                   {success}});
    return all;
}

bool background_is_over = false;

std::error_code run_once(const Scenario& scenario) {
    const std::error_code answer = scenario.body(scenario.kind);
    if (background) {
        background->post([] { background_is_over = true; }).value();
        baton.await_quiet();
        background.reset();
    }
    require(alive == 0, "every resource is destroyed once");
    require(scenario.answers.contains(answer), "the waiter gets an answer that it may get");
    require(!baton.chooser.strayed(), "a path gives the same schedule each time");
    return answer;
}

const Scenario* running = nullptr;

void print_replay_line() {
    if (running == nullptr) return;
    std::cerr << "replay: tests/search/schedules/run '" << running->name << "' "
              << baton.chooser.name() << '\n';
}

long explore(const Scenario& scenario) {
    baton.chooser = detail::Chooser::exhaustive();
    std::set<std::error_code> answers;
    long count = 0;
    do {
        answers.insert(run_once(scenario));
        ++count;
    } while (baton.chooser.advance());
    require(answers == scenario.answers, "each answer comes up in some schedule");
    return count;
}

/// The baton passes fastest between threads on one core.
void stay_on_this_core() {
    cpu_set_t cores{};
    CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &cores);
    ::sched_setaffinity(0, sizeof cores, &cores);
}

}  // namespace
}  // namespace lend::test

lend::detail::Loop* lend::detail::background_loop_even_at_exit() { return background_loop(); }

lend::detail::Loop* lend::detail::background_loop() {
    using namespace lend::test;
    if (!background) {
        background.emplace();
        background_is_over = false;
        baton.launch([] { background->serve(background_is_over); }, false);
    }
    return &loop_of(*background);
}

// Waiters live on stacks, and every failure must reach the death callback.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name
extern "C" const char* __asan_default_options() {
    return "detect_stack_use_after_return=1:handle_abort=1:quarantine_size_mb=4:"
           "malloc_context_size=8";
}

int main(int argc, char** argv) try {
    using namespace lend::test;
    stay_on_this_core();
    baton.start();
    __sanitizer_set_death_callback(print_replay_line);
    long total = 0;
    for (const Scenario& scenario : scenarios()) {
        if (argc > 1 && scenario.name.find(argv[1]) == std::string::npos) continue;
        running = &scenario;
        long count = 1;
        if (argc > 2) {
            baton.chooser = lend::detail::Chooser::replaying(argv[2]);
            static_cast<void>(run_once(scenario));
        } else {
            count = explore(scenario);
        }
        running = nullptr;
        total += count;
        std::cout << std::setw(8) << count << "  " << scenario.name << '\n' << std::flush;
    }
    if (total == 0) throw std::invalid_argument("no scenario has that in its name");
    std::cout << std::setw(8) << total << "  schedules passed\n";
    return 0;
} catch (const std::exception& error) {
    std::cerr << "schedules/run: " << error.what() << '\n';
    lend::test::print_replay_line();
    return 1;
}
