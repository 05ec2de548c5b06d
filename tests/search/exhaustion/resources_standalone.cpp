#include <lend/lend.hpp>

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string_view>
#include <vector>

#include "support/child.hpp"
#include "support/counting.hpp"
#include "support/no_threads.hpp"
#include "support/processes.hpp"
#include "support/sockets.hpp"

namespace lend::test::exhaustion_rules {

std::atomic<long> blocks = 0;     // that are allocated now
std::atomic<long> countdown = 0;  // to the allocation that fails; 0 fails none
std::atomic<bool> lasting = false;
std::atomic<bool> struck = false;
rlimit usual_descriptors{};

bool refuses() noexcept {
    long left = countdown;
    while (left > 1 && !countdown.compare_exchange_weak(left, left - 1)) {
    }
    if (left != 1) return false;
    if (!lasting) countdown = 0;
    return struck = true;
}

void end_shortage() {
    countdown = 0;
    if (usual_descriptors.rlim_max != 0) ::setrlimit(RLIMIT_NOFILE, &usual_descriptors);
}

/// Runs `action` in the shortage, and ends that. What it throws must name what ran out.
template <class Action>
bool attempt(Action action) {
    try {
        action();
        end_shortage();
        return true;
    } catch (const std::exception& error) {
        end_shortage();
        const std::string_view text = error.what();
        const bool no_descriptor = text.find("Too many open files") != text.npos;
        if (no_descriptor) struck = true;
        if (!struck || !(no_descriptor || text == "std::bad_alloc" ||
                         text.find("allocate memory") != text.npos)) {
            throw;
        }
        return false;
    }
}

/// Throws, which ends the child with the rule on its stderr.
void require(bool holds, const char* rule) {
    if (holds) return;
    end_shortage();
    throw std::logic_error(rule);
}

/// A scenario makes something, uses it in an `attempt`, and then checks that it is whole.
using Scenario = void (*)();

/// Starves the scenario in a fresh process and then in a warm one, where leaks can be counted.
/// Gives whether the shortage was felt.
template <class Starve>
bool survives(Scenario scenario, Starve starve) {
    const Exit exit = in_child([&] {
        starve();
        attempt(scenario);
        const bool felt = struck.exchange(false);
        scenario();
        const std::ptrdiff_t descriptors = open_descriptors();
        // A leak grows each time; an error's text is kept once, and other threads free late.
        const auto is_flat = [&] {
            const long before = blocks;
            starve();
            attempt(scenario);
            return blocks <= before;
        };
        // While a loop's store of freed blocks fills, it looks like a leak. The build with the
        // address sanitizer has no such store.
        if constexpr (!LEND_DETAIL_RECYCLES) require(eventually(is_flat), "no memory is lost");
        require(eventually([&] { return open_descriptors() <= descriptors; }), "no fd is lost");
        require(eventually(has_no_child), "no process is lost");
        if (felt) ::_exit(2);
        return true;
    });
    CAPTURE(exit.errors, exit.signal);
    REQUIRE((exit.code == 0 || exit.code == 2));
    return exit.code == 2;
}

void fail_each_allocation(Scenario scenario) {
    for (const bool and_all_after : {false, true}) {
        long nth = 1;
        const auto starve = [&] {
            lasting = and_all_after;
            countdown = nth;
        };
        for (;; ++nth) {
            CAPTURE(nth, and_all_after);
            if (!survives(scenario, starve)) break;
        }
        CHECK(nth > 1);
    }
}

void fail_each_descriptor(Scenario scenario) {
    rlim_t spare = 0;
    const auto starve = [&] {
        ::getrlimit(RLIMIT_NOFILE, &usual_descriptors);
        const int lowest_free = ::dup(STDERR_FILENO);
        ::close(lowest_free);
        const rlimit few{static_cast<rlim_t>(lowest_free) + spare, usual_descriptors.rlim_max};
        ::setrlimit(RLIMIT_NOFILE, &few);
    };
    for (;; ++spare) {
        CAPTURE(spare);
        if (!survives(scenario, starve)) break;
    }
    CHECK(spare > 0);
}

// The pool.

Task<Result<Counted>> open_at_home(std::shared_ptr<Record> record) {
    Counted resource(std::move(record));
    co_await yield();
    co_return std::move(resource).finish_opening();
}

Task<bool> pass(Counted&) { co_return true; }
Task<> close_at_home(Counted&) { co_await yield(); }

template <class Acquire>
Task<> use(Acquire acquire) {
    Acquired lease = co_await std::move(acquire);
    co_await yield();
    lease.value().give_back();
}

/// A timeout and a failed open each make a message.
Task<> meet_refusals(CountingPool& pool, Record& record) {
    auto first = (co_await pool.acquire()).value();
    auto second = (co_await pool.acquire()).value();
    const auto late = co_await pool.acquire().within(0s);
    require(outcome(late) == Errc::timed_out, "a full pool times out");
    require(!pool.describe().empty(), "the leases are described");
    first.discard();
    record.failures = 1;
    const auto refused = co_await pool.acquire();
    require(outcome(refused) == Errc::open_failed, "a failed open is answered");
}

template <class Pool>
void require_drained(const Pool& pool, const Record& record) {
    pool.drain().wait().value();
    require(record.alive == 0 && record.peak <= 2, "every resource is destroyed once");
}

void use_pool(CountingPool pool, Record& record) {
    attempt([&] {
        run(all(use(pool.acquire()), use(pool.acquire()), use(pool.acquire().within(1h))));
        pool.acquire().wait().value().discard();
        run(meet_refusals(pool, record));
    });
    record.failures = 0;
    {
        // An open that began in the shortage may answer one more caller.
        const auto take = [&] {
            try {
                return pool.acquire().wait().value();
            } catch (const std::exception&) {
                return pool.acquire().wait().value();
            }
        };
        const auto first = take();
        const auto second = take();
    }
    require_drained(pool, record);
}

void plain_pool() {
    const Rig rig = counting_pool(2);
    use_pool(rig.pool, *rig.record);
}

void pool_with_a_home() {
    const auto record = std::make_shared<Record>();
    CountingPool::Hooks hooks{.open = [record] { return open_at_home(record); },
                              .check = pass,
                              .reset = pass,
                              .close = close_at_home};
    use_pool(CountingPool::of({.maximum = 2, .check_after = 0s, .observer = [](const Event&) {}},
                              std::move(hooks)),
             *record);
}

void ranked_pool_in_a_balancer() {
    const auto record = std::make_shared<Record>();
    const auto open = [record] { return Counted(record).finish_opening(); };
    const auto pool =
        CountingPool::of({.name = "a", .maximum = 2, .leak_after = 1h, .reserved = 1}, open);
    const Balancer<Counted> balancer;
    attempt([&] {
        balancer.add(pool);
        run(all(use(pool.acquire({.tenant = 1})), use(balancer.acquire({.priority = 1})),
                use(pool.acquire({.priority = -1, .tenant = 1, .fresh = true}))));
        pool.reconfigure([](PoolOptions& options) { options.idle_timeout = forever; });
    });
    {
        const auto first = pool.acquire({.tenant = 1}).wait().value();
        const auto second = pool.acquire({.priority = 1}).wait().value();
    }
    require_drained(pool, *record);
}

void keyed_pool() {
    const auto record = std::make_shared<Record>();
    const auto open = [record](int) { return Counted(record).finish_opening(); };
    const auto pool = KeyedPool<int, Counted>::of(2, 1, open);
    attempt([&] {
        run(all(use(pool.acquire(1)), use(pool.acquire(2)), use(pool.acquire(3))));
        pool.invalidate(3);
    });
    {
        const auto first = pool.acquire(1).wait().value();
        const auto second = pool.acquire(3).wait().value();
    }
    require_drained(pool, *record);
}

TEST_CASE("a pool keeps every slot whichever allocation fails") {
    fail_each_allocation(plain_pool);
}

TEST_CASE("a pool with awaitable hooks keeps every slot whichever allocation fails") {
    fail_each_allocation(pool_with_a_home);
}

TEST_CASE("priorities and tenants and a balancer keep every slot whichever allocation fails") {
    fail_each_allocation(ranked_pool_in_a_balancer);
}

TEST_CASE("a keyed pool keeps every slot whichever allocation fails") {
    fail_each_allocation(keyed_pool);
}

// Permits, channels and tasks.

Task<> hold_permit(Permits& permits) {
    const auto permit = (co_await permits.acquire().within(1h)).value();
    co_await yield();
}

TEST_CASE("permits come back whichever allocation fails") {
    fail_each_allocation([] {
        Permits permits(1);
        attempt([&] { run(all(hold_permit(permits), hold_permit(permits))); });
        require(permits.available() == 1 && permits.waiting() == 0, "the permit is back");
        run(all(hold_permit(permits), hold_permit(permits)));
    });
}

Task<> produce(Channel<int>& channel, int& sent) {
    for (; sent < 4; ++sent) (co_await channel.send(sent)).value();
}

Task<> consume(Channel<int>& channel, int& received) {
    for (; received < 4; ++received) {
        const int item = (co_await channel.receive()).value();
        require(item == received, "items keep their order");
    }
}

TEST_CASE("a channel loses no item whichever allocation fails") {
    fail_each_allocation([] {
        Channel<int> channel(1);
        int sent = 0;
        int received = 0;
        attempt([&] { run(all(produce(channel, sent), consume(channel, received))); });
        while (channel.try_receive()) ++received;
        require(sent == received, "what was sent is received once");
        run(all(produce(channel, sent), consume(channel, received)));
    });
}

Task<> visit(std::shared_ptr<int>) { co_await sleep(1us); }

auto two_children(const std::shared_ptr<int>& share) {
    return scope([&](Scope& children) -> Task<> {
        children.spawn(visit(share));
        children.spawn([&] { return visit(share); });
        co_await children.join();
    });
}

Task<> fan_out(std::shared_ptr<int> share) {
    std::vector<Task<>> many;
    while (many.size() < 3) many.push_back(visit(share));
    co_await all(std::move(many));
    co_await race(visit(share), shield(visit(share)), sleep(forever));
    (co_await visit(share).within(1h)).value();
}

/// The body goes on after a spawn that fails.
Task<> spawn_regardless(Scope& children, std::shared_ptr<int> share) {
    attempt([&] { children.spawn(visit(share)); });
    children.spawn(visit(share));
    co_await children.join();
}

TEST_CASE("scope and all and race leave no child whichever allocation fails") {
    fail_each_allocation([] {
        const auto share = std::make_shared<int>();
        attempt([&] {
            run(two_children(share));
            run(fan_out(share));
            run(scope([&](Scope& children) { return spawn_regardless(children, share); }));
        });
        require(share.use_count() == 1, "every frame is destroyed");
    });
}

// Sockets and processes.

Task<> converse(const char* host, Listener& listener) {
    auto ours = (co_await connect(host, listener.port())).value();
    auto theirs = (co_await listener.accept()).value();
    const std::string line(5000, 'x');
    (co_await ours.write_all(line + '\n')).value();
    const auto heard = co_await theirs.read_line();
    require(heard.value() == line, "the line arrives whole");
}

void use_again(const char* host, Listener& listener) {
    while (run(listener.accept().within(0s))) {
    }
    run(converse(host, listener));
}

void sockets() {
    auto listener = listen("127.0.0.1", 0).value();
    attempt([&] { run(converse("127.0.0.1", listener)); });
    use_again("127.0.0.1", listener);
}

void named_host() {
    auto listener = listen("127.0.0.1", 0).value();
    attempt([&] { run(converse("localhost", listener)); });
    use_again("localhost", listener);
}

/// The buffer grows several times, and shrinks while it holds the start of the second line.
void long_lines() {
    std::array<int, 2> ends{};
    require(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there is a socket pair");
    detail::Descriptor theirs(ends[1]);
    Socket ours = Socket::adopt(ends[0]);
    const std::string text = std::string(300'000, 'x') + "\nlast\n";
    const std::jthread peer([&] { ::send(theirs.get(), text.data(), text.size(), MSG_NOSIGNAL); });
    const detail::OnExit hang_up([&] { ours.close(); });
    std::array<std::string, 2> lines;
    std::size_t count = 0;
    const auto read_on = [&] {
        for (; count < 2; ++count) lines.at(count) = run(ours.read_line()).value();
    };
    attempt(read_on);
    read_on();
    require(lines[0] + '\n' + lines[1] + '\n' == text, "no byte is lost");
}

void waiting_connection() {
    auto listener = listen("127.0.0.1", 0).value();
    const auto ours = run(connect("127.0.0.1", listener.port())).value();
    if (attempt([&] { run(listener.accept()).value(); })) return;
    require(run(listener.accept().within(patience)).has_value(), "the connection still waits");
}

void process() {
    Command command = scripted();
    command.errors = Stderr::keep_tail;
    auto child = spawn(command).value();
    attempt([&] {
        require(run(child.call("hello")).value() == "hello", "the child answers");
        const auto last = run(child.call("exit"));
        require(!last, "its death is an error");
    });
    require(run(child.call("again")).value_or("again") == "again", "no call gets another's reply");
    run(child.stop());
}

TEST_CASE("sockets leave no descriptor whichever allocation fails") {
    fail_each_allocation(sockets);
    fail_each_allocation(named_host);
    fail_each_allocation(waiting_connection);
}

TEST_CASE("a socket reads on and loses no byte whichever allocation fails") {
    fail_each_allocation(long_lines);
}

TEST_CASE("spawn leaves no child whichever allocation fails") { fail_each_allocation(process); }

// Threads and workers.

Task<> count(std::atomic<int>* ran) {
    ++*ran;
    co_return;
}

void scheduler_group() {
    const SchedulerGroup group(2);
    std::atomic<int> ran = 0;
    attempt([&] { run(on(group[1], count(&ran))); });
    run(on(group[0], count(&ran)));
}

TEST_CASE("a scheduler group leaves nothing whichever allocation fails") {
    fail_each_allocation(scheduler_group);
}

TEST_CASE("a thread pool runs what it accepted whichever allocation fails") {
    fail_each_allocation([] {
        std::atomic<int> ran = 0;
        int accepted = 0;
        ThreadPool threads({.threads = 2});
        attempt([&] {
            for (; accepted < 2; ++accepted) threads.enqueue([&] { ++ran; }).value();
            require(run(threads.run([] { return 7; })).value() == 7, "a job gives its value");
            run(threads.until_idle());
        });
        require(run(threads.run([] { return 8; })).value() == 8, "the pool goes on");
        threads.shutdown(patience);
        require(ran == accepted, "each accepted job runs once");
    });
}

TEST_CASE("a task pool runs or reports what it accepted whichever allocation fails") {
    fail_each_allocation([] {
        std::atomic<int> ended = 0;
        int accepted = 0;
        TaskPool tasks({.capacity = 2, .queue_size = 1, .on_error = [&](auto) { ++ended; }});
        attempt([&] {
            for (; accepted < 5; ++accepted) tasks.exec(count, &ended).wait().value();
        });
        for (; accepted < 7; ++accepted) run(tasks.exec(count, &ended)).value();
        run(tasks.drain());
        require(ended == accepted, "each accepted job ends once");
    });
}

TEST_CASE("an elastic pool runs again whichever allocation fails") {
    fail_each_allocation([] {
        ElasticPool members({.min = 2, .max = 3}, [](Member& me) { return me.until_stop(); });
        const auto until_floor_runs = [&]() -> Task<> {
            while (members.running() < 2) co_await yield();
        };
        const auto run_once = [&] {
            const auto ends = run(race(members.run(), until_floor_runs()));
            if (const auto& end = std::get<0>(ends)) std::rethrow_exception(end->error().exception);
        };
        attempt(run_once);
        require(members.running() == 0, "no member is left");
        run_once();
    });
}

TEST_CASE("a budget stays whole whichever allocation fails") {
    fail_each_allocation([] {
        const Budget budget(10);
        Share first = budget.share(0);
        attempt([&] {
            first.want(4);
            const Share second = budget.share(9);
            first.want(5);
        });
        first.want(7);
        const Share third = budget.share(4);
        require(first.grant() == 7 && third.grant() == 3, "the grants are as ever");
    });
}

// Descriptors and threads.

TEST_CASE("running out of descriptors is a clear error and loses nothing") {
    fail_each_descriptor(sockets);
    fail_each_descriptor(scheduler_group);
    fail_each_descriptor(pool_with_a_home);
    fail_each_descriptor(process);
}

/// Whether `action` throws what a thread that cannot start does.
template <class Action>
bool lacks_a_thread(Action action) {
    try {
        action();
    } catch (const std::exception& error) {
        return std::string_view(error.what()).ends_with("Resource temporarily unavailable");
    }
    return false;
}

#ifndef LEND_TEST_SANITIZED
TEST_CASE("running out of threads is a clear error and loses nothing") {
    const Exit exit = in_child([] {
        require(forbid_threads(), "threads can be forbidden");
        run(yield());
        const std::ptrdiff_t descriptors = open_descriptors();
        require(lacks_a_thread([] { const SchedulerGroup group(2); }), "a group throws");
        require(lacks_a_thread(named_host), "a name lookup fails");
        require(lacks_a_thread(process), "a spawn fails");
        sockets();

        const Rig rig = slow_pool(1, 0s);
        require(lacks_a_thread([&] { rig.pool.acquire().wait().value(); }), "an open has no home");
        run(use(rig.pool.acquire()));
        require_drained(rig.pool, *rig.record);
        return open_descriptors() == descriptors && has_no_child();
    });
    CAPTURE(exit.errors, exit.signal);
    CHECK(exit.code == 0);
}
#endif

}  // namespace lend::test::exhaustion_rules

// Out of line, or GCC pairs the malloc and free inside with new and delete, and warns.
[[gnu::noinline]] void* operator new(std::size_t size) {
    void* memory = lend::test::exhaustion_rules::refuses() ? nullptr : std::malloc(size);
    if (memory == nullptr) throw std::bad_alloc();
    ++lend::test::exhaustion_rules::blocks;
    return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
    if (memory != nullptr) --lend::test::exhaustion_rules::blocks;
    std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept {
    operator delete(memory);
}

// A sanitizer's own forms of these would not come through those above.
void* operator new[](std::size_t size) { return operator new(size); }
void operator delete[](void* memory) noexcept { operator delete(memory); }
void operator delete[](void* memory, std::size_t) noexcept { operator delete(memory); }

void* operator new(std::size_t size, const std::nothrow_t&) noexcept try {
    return operator new(size);
} catch (const std::bad_alloc&) {
    return nullptr;
}
