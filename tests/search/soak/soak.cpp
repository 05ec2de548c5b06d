// The clients of the soak. `run` breaks Redis, and writes "down", "up" and "end" to their input.

#include <lend/lend.hpp>

#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Pool = lend::Pool<lend::Socket>;

constexpr int maximum = 8;
constexpr std::size_t coroutines = 32;
constexpr std::size_t clients = coroutines + 3;  // the rest are plain threads
constexpr auto patience = 700ms;                 // less than a pause, so that replies come late
constexpr auto beat = 25ms;

enum class Outcome { right, wrong, failed, abandoned };

/// What the clients have seen.
class Log {
public:
    void note(std::size_t client, Outcome outcome) {
        const std::lock_guard guard(mutex_);
        ++counts_[static_cast<std::size_t>(outcome)];
        const bool first = outcome == Outcome::right && !std::exchange(served_[client], true);
        if (first || outcome == Outcome::failed) last_trouble_ = Clock::now();
    }

    void server_returns() {
        const std::lock_guard guard(mutex_);
        served_ = {};
        returned_ = last_trouble_ = Clock::now();
    }

    /// From the server's return until every client had been served and no request failed again.
    [[nodiscard]] Clock::duration recovery() {
        const std::lock_guard guard(mutex_);
        const bool all = std::ranges::count(served_, false) == 0;
        return (all ? last_trouble_ : Clock::now()) - returned_;
    }

    [[nodiscard]] long count(Outcome outcome) {
        const std::lock_guard guard(mutex_);
        return counts_[static_cast<std::size_t>(outcome)];
    }

    std::atomic<bool> over = false;

private:
    std::mutex mutex_;
    std::array<long, 4> counts_{};
    std::array<bool, clients> served_{};
    Clock::time_point returned_ = Clock::now();
    Clock::time_point last_trouble_ = returned_;
};

/// No token is sent twice, so a reply that reaches another borrower shows.
lend::Task<Outcome> echo(lend::Lease<lend::Socket> lease) {
    static std::atomic<long> serial = 0;
    const std::string token = std::to_string(++serial);
    const std::string request = "ECHO " + token + "\r\n";
    const auto sent = co_await lease.resource().write_all(request);
    if (!sent) co_return Outcome::failed;
    const auto size = co_await lease.resource().read_line();
    if (!size) co_return Outcome::failed;
    const auto reply = co_await lease.resource().read_line();
    if (!reply) co_return Outcome::failed;
    if (*size != '$' + std::to_string(token.size()) || *reply != token) co_return Outcome::wrong;
    lease.give_back();
    co_return Outcome::right;
}

lend::Task<Outcome> request(Pool& pool) {
    auto lease = co_await pool.acquire();
    if (!lease) co_return Outcome::failed;
    const auto outcome = co_await echo(std::move(*lease)).within(patience);
    co_return outcome.value_or(Outcome::failed);
}

/// All clients start on the same beat, so that they queue although the load is light.
Clock::duration until_next_beat() { return beat - Clock::now().time_since_epoch() % beat; }

lend::Task<> coroutine_client(Pool& pool, Log& log, std::size_t client) {
    lend::detail::Random random(client + 1);
    while (!log.over) {
        co_await lend::sleep(until_next_beat());
        // Some give up at a random point: in the queue, during an open, or before the reply.
        const bool hasty = random.next() % 16 == 0;
        const lend::Duration haste = std::chrono::microseconds(random.next() % 1000);
        const auto outcome = co_await request(pool).within(hasty ? haste : lend::forever);
        log.note(client, outcome.value_or(Outcome::abandoned));
    }
}

void thread_client(Pool& pool, Log& log, std::size_t client) {
    while (!log.over) {
        std::this_thread::sleep_for(until_next_beat());
        auto lease = pool.acquire().wait();
        log.note(client,
                 lease
                     ? lend::run(echo(std::move(*lease)).within(patience)).value_or(Outcome::failed)
                     : Outcome::failed);
    }
}

lend::Task<> coroutine_clients(Pool& pool, Log& log, lend::SchedulerGroup& group) {
    std::vector<lend::Task<>> tasks;
    const auto visit = [&](std::size_t client) -> lend::Task<> {
        co_await lend::on(group[client % 2], coroutine_client(pool, log, client));
    };
    tasks.reserve(coroutines);
    for (std::size_t client = 0; client < coroutines; ++client) tasks.push_back(visit(client));
    co_await lend::all(std::move(tasks));
}

struct Usage {
    long heap = static_cast<long>((::mallinfo2().uordblks + ::mallinfo2().hblkhd) / 1024);
    long resident = [] {
        long pages = 0;
        std::ifstream("/proc/self/statm") >> pages >> pages;
        return pages * ::sysconf(_SC_PAGESIZE) / 1024;
    }();
    long descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
};

bool report(const char* name, const std::vector<Usage>& samples, long Usage::* field, long slack) {
    const long first = samples.front().*field;
    const long most = std::ranges::max(samples, {}, field).*field;
    std::cout << name << ": " << first << " at first, " << most << " at most, "
              << samples.back().*field << " at last\n";
    return most <= first + slack;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    const auto port = static_cast<std::uint16_t>(std::stoi(argv[1]));
    const Clock::time_point start = Clock::now();
    lend::SchedulerGroup group(2);
    auto pool = Pool::of(
        {.maximum = maximum, .min_idle = 2, .acquire_timeout = patience, .max_lifetime = 2s},
        [port] { return lend::connect("127.0.0.1", port); }, &lend::Socket::is_clean);

    Log log;
    std::vector<std::jthread> threads;
    threads.emplace_back([&] { lend::run(coroutine_clients(pool, log, group)); });
    for (std::size_t client = coroutines; client < clients; ++client) {
        threads.emplace_back([&, client] { thread_client(pool, log, client); });
    }

    int outages = 0;
    Clock::duration slowest{};
    std::vector<Usage> samples;
    for (std::string news; news != "end" && std::getline(std::cin, news);) {
        if (news == "up") {
            log.server_returns();
            ++outages;
            continue;
        }
        slowest = std::max(slowest, log.recovery());
        if (outages >= 2) samples.emplace_back();  // by then every thread has all that it needs
    }
    log.over = true;
    threads.clear();
    const bool drained = pool.drain().within(5s).wait().has_value();
    if (samples.empty()) return 2;

    const lend::Stats stats = pool.stats();
    const auto seconds = (Clock::now() - start) / 1s;
    std::cout << seconds << " s, " << outages << " outages, "
              << 100 * std::clock() / CLOCKS_PER_SEC / seconds << " % of a core\n"
              << "replies: " << log.count(Outcome::right) << " right, " << log.count(Outcome::wrong)
              << " wrong; requests: " << log.count(Outcome::failed) << " failed, "
              << log.count(Outcome::abandoned) << " abandoned\n"
              << "connections: " << stats.opened << " opened, " << stats.dropped << " dropped\n"
              << "slowest return to full service: " << slowest / 1ms << " ms\n";

    bool passed = true;
    const auto check = [&](bool holds, const char* otherwise) {
        if (!holds) std::cout << "FAILED: " << otherwise << '\n';
        passed = passed && holds;
    };
    check(report("heap KiB", samples, &Usage::heap, 256), "the heap grew");
    check(report("resident KiB", samples, &Usage::resident, 2048), "resident memory grew");
    check(report("descriptors", samples, &Usage::descriptors, maximum), "descriptors grew");
    check(log.count(Outcome::wrong) == 0, "a reply was wrong");
    check(log.count(Outcome::failed) > 0, "no outage was felt");
    check(slowest <= 1s, "service came back late");
    check(drained && stats.opened == stats.dropped, "a connection was lost");
    return passed ? 0 : 1;
}
