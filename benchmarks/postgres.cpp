// A row by its primary key, through pg::pool and through pgbench, each on one thread. Then the same
// over a network that takes 1 ms, beside libpq alone, to count round trips.

#include <utility>

#include <lend/asio.hpp>
#include <lend/lend.hpp>
#include <lend/postgres.hpp>

#include <array>
#include <chrono>
#include <memory>
#include <string>

#include "bench.hpp"
#include "child.hpp"

namespace bench::with_postgres {
namespace {

namespace asio = boost::asio;
namespace pg = lend::pg;
using lend::Task;

constexpr int table_size = 10'000;
constexpr const char* find_text = "SELECT name FROM users WHERE id = $1";

/// The first call makes the table.
const std::string& conninfo_of(const Trial& trial) {
    if (trial.postgres.empty()) throw Unavailable("no --postgres was given");
    [[maybe_unused]] static const bool has_table = [&] {
        pg::Connection db = lend::run(pg::connect(trial.postgres)).value();
        lend::run(db.query("CREATE TABLE IF NOT EXISTS users (id int PRIMARY KEY, name text)"))
            .value();
        lend::run(
            db.query("INSERT INTO users SELECT id, 'user ' || id FROM generate_series(1, $1) id "
                     "ON CONFLICT DO NOTHING",
                     table_size))
            .value();
        return lend::run(db.query("ANALYZE users")).has_value();
    }();
    return trial.postgres;
}

int next_id() {
    static int id = 0;
    return id = (id + 7919) % table_size + 1;
}

void count_if_right(Trial& trial, int id, std::string_view name) {
    if (name == "user " + std::to_string(id)) ++trial.counters[0].uses;
}

/// `find(db, id)` gives the row.
template <class Find>
Task<> caller(const pg::Pool& pool, Trial& trial, Find find) {
    for (Timed pace(trial); pace.next();) {
        const int id = next_id();
        const auto rows = co_await pool.with([&](pg::Connection& db) { return find(db, id); });
        count_if_right(trial, id, rows.value().template get<std::string_view>(0, 0).value());
    }
}

/// Connecting is not timed, as pgbench does not time it either. Nor is a first use of each.
template <class Find>
void measure(Trial& trial, const std::string& conninfo, Find find, pg::Options options = {}) {
    const auto body = [&]() -> Task<> {
        const std::ptrdiff_t size = std::min(pool_size, trial.workload.callers);
        const pg::Pool pool = pg::pool(conninfo, {.maximum = size, .min_idle = size}, options);
        const auto ready = co_await pool.ready();
        ready.value();
        const auto crowd = [&](Trial& counted) {
            return [&](lend::Scope& scope) -> Task<> {
                for (int i = 0; i < counted.workload.callers; ++i)
                    scope.spawn(caller(pool, counted, find));
                co_return;
            };
        };
        Trial warming{.workload = trial.workload,
                      .iterations_per_caller = trial.workload.callers > 1 ? 48 : 1};
        co_await lend::scope(crowd(warming));
        trial.start();
        co_await lend::scope(crowd(trial));
        trial.stop();
    };
    lend::run(body());
}

Task<pg::Result<pg::Rows>> as_text(pg::Connection& db, int id) { return db.query(find_text, id); }

Task<pg::Result<pg::Rows>> as_statement(pg::Connection& db, int id) {
    static const pg::Statement find(find_text);
    return db.query(find, id);
}

Task<pg::Result<pg::Rows>> thrice_in_transaction(pg::Connection& db, int id) {
    co_return co_await db.transaction([&]() -> Task<pg::Result<pg::Rows>> {
        for (int i = 0; i < 2; ++i) (co_await as_text(db, id)).value();
        co_return co_await as_text(db, id);
    });
}

asio::awaitable<void> asio_caller(const pg::Pool& pool, Trial& trial) {
    for (Timed pace(trial); pace.next();) {
        const int id = next_id();
        const auto find = [id](pg::Connection& db) { return as_text(db, id); };
        const auto rows = co_await pool.with(find);
        count_if_right(trial, id, rows.value().get<std::string_view>(0, 0).value());
    }
}

/// As `measure` with `as_text`, but the callers are Asio's coroutines, and the home is there.
void run_in_asio(Trial& trial) {
    asio::io_context io(1);
    lend::AsioExecutor home(io.get_executor());
    const pg::Pool pool = pg::pool(conninfo_of(trial), {.maximum = pool_size, .home = &home});
    const auto crowd = [&](Trial& counted) {
        int running = counted.workload.callers;
        const auto end = [&](const std::exception_ptr& error) {
            if (error) std::rethrow_exception(error);
            if (--running == 0) io.stop();
        };
        for (int i = 0; i < counted.workload.callers; ++i)
            asio::co_spawn(io, asio_caller(pool, counted), end);
        io.restart();
        io.run();
    };
    Trial warming{.workload = trial.workload, .iterations_per_caller = 48};
    crowd(warming);
    trial.time([&] { crowd(trial); });
}

/// The count and the time are pgbench's own.
void run_pgbench(Trial& trial) {
    const std::string script = "\\set id random(1, " + std::to_string(table_size) +
                               ")\nSELECT name FROM users WHERE id = :id";
    const std::int64_t each = trial.iterations_per_caller * trial.workload.callers / pool_size;
    Child pgbench({"sh", "-c", "printf '%s\\n' \"$0\" | pgbench -n -M prepared -f - \"$@\"", script,
                   "-c", std::to_string(pool_size), "-t", std::to_string(each),
                   conninfo_of(trial)});
    const auto number_after = [&pgbench](const std::string& label) {
        for (;;) {
            const std::string line = pgbench.read_line();
            if (line.starts_with(label)) return std::stod(line.substr(label.size()));
        }
    };
    const double count = number_after("number of transactions actually processed: ");
    const std::chrono::duration<double> time(count / number_after("tps = "));
    trial.counters[0].uses = static_cast<std::int64_t>(count);
    trial.elapsed = std::chrono::duration_cast<Clock::duration>(time);
}

/// A relay on a thread of its own, which holds each of the server's answers back for 1 ms.
class DistantServer {
public:
    explicit DistantServer(const Trial& trial)
        : conninfo(conninfo_of(trial) + " port=" + std::to_string(listener_.port())) {
        const pg::Connection db = lend::run(pg::connect(trial.postgres)).value();
        const int port = std::stoi(PQport(db.native_handle()));
        thread_ = std::jthread([this, port](const std::stop_token& token) {
            const auto accept = [&](lend::Scope& links) -> Task<> {
                for (;;) {
                    auto client = co_await listener_.accept();
                    links.spawn(link(std::move(client).value(), port));
                }
            };
            static_cast<void>(lend::run(lend::scope(accept).cancel_on(token)));
        });
    }

private:
    static Task<> link(lend::Socket client, int port) {
        lend::Socket server = (co_await lend::connect("127.0.0.1", port)).value();
        co_await lend::race(forward(client, server, {}),
                            forward(server, client, std::chrono::milliseconds(1)));
    }

    static Task<> forward(lend::Socket& from, lend::Socket& to, lend::Duration delay) {
        for (std::array<char, 16384> bytes{};;) {
            const std::size_t count = (co_await from.read_some(bytes)).value_or(0);
            if (count == 0) co_return;
            co_await lend::sleep(delay);
            static_cast<void>(co_await to.write_all(std::string_view(bytes.data(), count)));
        }
    }

    lend::Listener listener_ = lend::listen("127.0.0.1", 0).value();
    std::jthread thread_;

public:
    const std::string conninfo;
};

/// One round trip, with no pool and no reset.
void run_distant_libpq(Trial& trial) {
    const DistantServer server(trial);
    const std::shared_ptr<PGconn> db(PQconnectdb(server.conninfo.c_str()), PQfinish);
    trial.time([&] {
        for (Timed pace(trial); pace.next();) {
            const int id = next_id();
            const std::string text = std::to_string(id);
            const char* const value = text.c_str();
            const std::shared_ptr<PGresult> rows(
                PQexecParams(db.get(), find_text, 1, nullptr, &value, nullptr, nullptr, 0),
                PQclear);
            if (PQntuples(rows.get()) == 1) count_if_right(trial, id, PQgetvalue(rows.get(), 0, 0));
        }
    });
}

const Enter entered[] = {
    {"lend", postgres, [](Trial& trial) { measure(trial, conninfo_of(trial), as_text); }},
    {"lend-statement", postgres,
     [](Trial& trial) { measure(trial, conninfo_of(trial), as_statement); }},
    {"lend-no-reset", postgres,
     [](Trial& trial) {
         measure(trial, conninfo_of(trial), as_statement, {.reset = pg::Reset::transaction});
     }},
    {"lend-asio", postgres, run_in_asio},
    {"pgbench", postgres, run_pgbench},
    {"lend", postgres_1ms,
     [](Trial& trial) { measure(trial, DistantServer(trial).conninfo, as_text); }},
    {"lend-three", postgres_1ms,
     [](Trial& trial) { measure(trial, DistantServer(trial).conninfo, thrice_in_transaction); }},
    {"libpq", postgres_1ms, run_distant_libpq}};

}  // namespace
}  // namespace bench::with_postgres
