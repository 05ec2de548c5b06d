// The same requests through each way that a program can call lend: a task, a plain thread, an Asio
// coroutine, and a callback in an event loop of its own.

#include <utility>

#include <lend/asio.hpp>
#include <lend/lend.hpp>
#include <lend/postgres.hpp>
#include <lend/redis.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "crowd.hpp"

namespace bench::through_doors {
namespace {

namespace asio = boost::asio;
namespace pg = lend::pg;
using lend::Executor;
using lend::Task;

// A client's `ask(number)` gives an awaitable, and its `is_right` checks the answer to that.

struct Borrower {
    Borrower(const Trial&, Executor* home)
        : pool(lend::Pool<int>::of({.maximum = pool_size, .home = home}, [] { return 1; })) {}

    [[nodiscard]] auto ask(int number) const {
        return pool.with([number](int& one) { return sum(number, one); });
    }
    static Task<int> sum(int a, int b) { co_return a + b; }
    static bool is_right(int number, const auto& answer) { return answer.value() == number + 1; }

    lend::Pool<int> pool;
};

constexpr const char* find_text = "SELECT name FROM users WHERE id = $1";

int id_of(int number) { return number * 7919 % 10'000 + 1; }
bool is_name_of(int number, std::string_view name) {
    return name == "user " + std::to_string(id_of(number));
}

const std::string& conninfo_of(const Trial& trial) {
    if (trial.postgres.empty()) throw Unavailable("no --postgres was given");
    return trial.postgres;
}

/// Under the default reset it sends text, and otherwise a `Statement`: the faster in each case.
template <pg::Reset reset>
struct Querier {
    Querier(const Trial& trial, Executor* home)
        : pool(pg::pool(conninfo_of(trial), {.maximum = pool_size, .home = home},
                        {.reset = reset})) {}

    [[nodiscard]] auto ask(int number) const {
        return pool.with([this, id = id_of(number)](pg::Connection& db) {
            return reset == pg::Reset::session ? db.query(find_text, id) : db.query(find, id);
        });
    }
    static bool is_right(int number, const pg::Result<pg::Rows>& rows) {
        return is_name_of(number, rows.value().get<std::string_view>(0, 0).value());
    }

    pg::Pool pool;
    pg::Statement find{find_text};
};

struct Echoer {
    Echoer(const Trial& trial, Executor* home)
        : pipeline(lend::redis::pool(address_of(trial), {.maximum = pool_size, .home = home})) {}

    static std::string address_of(const Trial& trial) {
        if (trial.redis_port == 0) throw Unavailable("no --redis-port was given");
        return "127.0.0.1:" + std::to_string(trial.redis_port);
    }
    [[nodiscard]] auto ask(int number) const { return pipeline.command("ECHO", number); }
    static bool is_right(int number, const lend::redis::Result<lend::redis::Reply>& reply) {
        return reply.value().get<int>().value() == number;
    }

    lend::redis::Pipeline pipeline;
};

struct CatCaller {
    using Cats = lend::Pool<lend::Process>;

    CatCaller(const Trial&, Executor* home)
        : pool(Cats::of({.maximum = pool_size, .home = home},
                        lend::process_hooks({.argv = {"cat"}}))) {}

    [[nodiscard]] auto ask(int number) const {
        return pool.with([number](lend::Process& cat) { return cat.call(std::to_string(number)); });
    }
    static bool is_right(int number, const lend::Result<std::string>& line) {
        return line.value() == std::to_string(number);
    }

    Cats pool;
};

int count_of(const Trial& trial) { return static_cast<int>(trial.iterations_per_caller); }

/// Times `round(trial)`, after one that opens the resources.
template <class Round>
void warm_and_time(Trial& trial, Round round) {
    Trial warming{.workload = trial.workload,
                  .iterations_per_caller = trial.iterations_per_caller / 8 + 1};
    round(warming);
    trial.time([&] { round(trial); });
}

template <class Client>
void from_tasks(Trial& timed) {
    const Client client(timed, nullptr);
    time_crowd(timed, [&client](Trial& trial, int) -> Task<> {
        for (int i = 0; i < count_of(trial); ++i) {
            const auto answer = co_await client.ask(i);
            if (Client::is_right(i, answer)) ++trial.counters[0].uses;
        }
    });
}

template <class Client>
void from_threads(Trial& timed) {
    const Client client(timed, nullptr);
    std::latch warm(timed.workload.callers);
    std::latch started(1);
    std::atomic<std::int64_t> right = 0;
    const auto ask = [&client](int count) {
        int good = 0;
        for (int i = 0; i < count; ++i) good += Client::is_right(i, client.ask(i).wait()) ? 1 : 0;
        return good;
    };
    std::vector<std::jthread> threads;
    while (std::ssize(threads) < timed.workload.callers) {
        threads.emplace_back([&] {
            ask(count_of(timed) / 8 + 1);
            warm.count_down();
            started.wait();
            right += ask(count_of(timed));
            if (timed.workload.callers == 1) timed.stop();  // a thread's end is no request's
        });
    }
    warm.wait();
    timed.start();
    started.count_down();
    threads.clear();
    if (timed.workload.callers > 1) timed.stop();
    timed.counters[0].uses = right;
}

template <class Client>
asio::awaitable<void> asio_caller(const Client& client, Trial& trial) {
    for (int i = 0; i < count_of(trial); ++i) {
        auto asking = client.ask(i);
        const auto answer = co_await std::move(asking);
        if (Client::is_right(i, answer)) ++trial.counters[0].uses;
    }
}

template <class Client>
void from_asio(Trial& timed) {
    asio::io_context io(1);
    lend::AsioExecutor home(io.get_executor());
    const Client client(timed, &home);
    warm_and_time(timed, [&](Trial& trial) {
        int running = trial.workload.callers;
        const auto end = [&](const std::exception_ptr& error) {
            if (error) std::rethrow_exception(error);
            if (--running == 0) io.stop();
        };
        for (int i = 0; i < trial.workload.callers; ++i)
            asio::co_spawn(io, asio_caller(client, trial), end);
        io.restart();
        io.run();
    });
}

/// An event loop with nothing else to do.
class Host {
public:
    void run_until_none(const int& running) {
        while (running > 0) {
            std::unique_lock lock(mutex_);
            woken_.wait(lock, [this] { return std::exchange(is_woken_, false); });
            lock.unlock();
            home.turn();
        }
    }

private:
    std::mutex mutex_;
    std::condition_variable woken_;
    bool is_woken_ = false;

public:
    lend::HostExecutor home{[this] {
        const std::lock_guard lock(mutex_);
        is_woken_ = true;
        woken_.notify_one();
    }};
};

template <class Client>
void from_host(Trial& timed) {
    Host host;
    const Client client(timed, &host.home);
    warm_and_time(timed, [&](Trial& trial) {
        int running = trial.workload.callers;
        const std::function<void(int)> ask = [&](int i) {
            const auto go_on = [&, i](const auto& answer) {
                if (Client::is_right(i, answer)) ++trial.counters[0].uses;
                i + 1 < count_of(trial) ? ask(i + 1) : void(--running);
            };
            host.home.start(client.ask(i), go_on).detach();
        };
        for (int i = 0; i < trial.workload.callers; ++i) ask(0);
        host.run_until_none(running);
    });
}

/// The query of `Querier`, with no pool.
void run_libpq(Trial& timed) {
    const std::shared_ptr<PGconn> db(PQconnectdb(conninfo_of(timed).c_str()), PQfinish);
    PQclear(PQprepare(db.get(), "find", find_text, 1, nullptr));
    warm_and_time(timed, [&db](Trial& trial) {
        for (int i = 0; i < count_of(trial); ++i) {
            const std::string id = std::to_string(id_of(i));
            const char* const value = id.c_str();
            PGresult* const rows = PQexecPrepared(db.get(), "find", 1, &value, nullptr, nullptr, 0);
            if (PQntuples(rows) == 1 && is_name_of(i, PQgetvalue(rows, 0, 0)))
                ++trial.counters[0].uses;
            PQclear(rows);
        }
    });
}

template <class Client>
struct EnterAtEachDoor {
    EnterAtEachDoor(const Workload& one, const Workload& many) {
        for (const Workload* workload : {&one, &many}) {
            entries().push_back({"lend", workload, from_tasks<Client>, nullptr});
            entries().push_back({"lend-thread", workload, from_threads<Client>, nullptr});
            entries().push_back({"lend-asio", workload, from_asio<Client>, nullptr});
            entries().push_back({"lend-host", workload, from_host<Client>, nullptr});
        }
    }
};

const EnterAtEachDoor<Borrower> borrowers(with_1, with_64);
const EnterAtEachDoor<Querier<pg::Reset::transaction>> queriers(query_1, query_64);
const EnterAtEachDoor<Querier<pg::Reset::session>> resetters(reset_1, reset_64);
const EnterAtEachDoor<Echoer> echoers(echo_1, echo_64);
const EnterAtEachDoor<CatCaller> cat_callers(cat_1, cat_64);
const Enter entered("libpq", query_1, run_libpq);

}  // namespace
}  // namespace bench::through_doors
