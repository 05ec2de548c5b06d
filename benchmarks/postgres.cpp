// A row by its primary key, through a pool, a pipeline and pgbench, each on one thread.
// benchmarks/run makes the table.

#include <lend/lend.hpp>
#include <lend/postgres.hpp>

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "child.hpp"
#include "crowd.hpp"
#include "distant_server.hpp"

namespace bench::with_postgres {
namespace {

namespace pg = lend::pg;
using lend::Task;
using Three = std::tuple<pg::Rows, pg::Rows, pg::Rows>;

constexpr int table_size = 10'000;
constexpr const char* find_text = "SELECT name FROM users WHERE id = $1";

const pg::Statement find_name(find_text);

std::string conninfo_of(const Trial& trial) {
    if (trial.postgres.empty()) throw Unavailable("no --postgres was given");
    if (!trial.workload.is_distant) return trial.postgres;
    static const DistantServer relay(
        std::stoi(PQport(lend::run(pg::connect(trial.postgres)).value().native_handle())));
    return trial.postgres + " port=" + std::to_string(relay.port());
}

/// A contestant keeps its connections from round to round, as a server would.
pg::Pool pool_for(const Trial& trial, const std::string& contestant, pg::Options options = {}) {
    const std::string conninfo = conninfo_of(trial);
    static std::map<std::string, pg::Pool> pools;
    const std::string key = contestant + conninfo;
    if (!pools.contains(key))
        pools.emplace(key, pg::pool(conninfo, {.maximum = pool_size}, options));
    return pools.at(key);
}

int next_id() {
    static int id = 0;
    return id = (id + 7919) % table_size + 1;
}

bool is_right(int id, std::string_view name) { return name == "user " + std::to_string(id); }
bool is_right(int id, const pg::Rows& rows) {
    return is_right(id, rows.get<std::string_view>(0, 0).value());
}

/// Each of the three has read the next row.
bool is_right(int id, const Three& rows) {
    return is_right(id, std::get<0>(rows)) && is_right(id + 1, std::get<1>(rows)) &&
           is_right(id + 2, std::get<2>(rows));
}

/// `find(id)` gives what `is_right` takes.
template <class Find>
void measure(Trial& timed, Find find) {
    time_crowd(timed, [&find](Trial& trial, int) -> Task<> {
        for (Timed pace(trial); pace.next();) {
            const int id = next_id();
            const auto found = co_await find(id);
            if (is_right(id, found.value())) ++trial.counters[0].uses;
        }
    });
}

/// A lease for each `work(db, id)`.
template <class Work>
void measure(Trial& trial, const pg::Pool& pool, Work work) {
    measure(trial, [&](int id) {
        return pool.with([&work, id](pg::Connection& db) { return work(db, id); });
    });
}

Task<pg::Result<pg::Rows>> as_text(pg::Connection& db, int id) { return db.query(find_text, id); }
Task<pg::Result<pg::Rows>> as_statement(pg::Connection& db, int id) {
    return db.query(find_name, id);
}

Task<pg::Result<Three>> thrice(pg::Connection& db, int id) {
    co_return co_await db.transaction([&]() -> Task<pg::Result<Three>> {
        pg::Rows first = (co_await as_statement(db, id)).value();
        pg::Rows second = (co_await as_statement(db, id + 1)).value();
        pg::Rows third = (co_await as_statement(db, id + 2)).value();
        co_return Three(std::move(first), std::move(second), std::move(third));
    });
}

template <pg::Reset reset>
void run_pipeline(Trial& trial) {
    const pg::Pipeline pipeline(
        pool_for(trial, reset == pg::Reset::session ? "statement" : "no reset", {.reset = reset}));
    measure(trial, [&pipeline](int id) { return pipeline.query(find_name, id); });
}

void run_pipeline_thrice(Trial& trial) {
    const pg::Pipeline pipeline(pool_for(trial, "statement"));
    measure(trial, [&pipeline](int id) {
        return pipeline.batch(pg::bind(find_name, id), pg::bind(find_name, id + 1),
                              pg::bind(find_name, id + 2));
    });
}

Task<pg::Result<void>> merge(pg::Connection& db, lend::Batch<int, std::string, pg::Error>& batch) {
    static const pg::Statement find_names("SELECT id, name FROM users WHERE id = ANY($1)");
    std::string ids = "{";
    for (std::size_t i = 0; i < batch.size(); ++i) (ids += std::to_string(batch[i])) += ',';
    ids.back() = '}';
    const pg::Result<pg::Rows> rows = co_await db.query(find_names, ids);
    if (!rows) co_return lend::fail(rows.error());
    std::unordered_map<int, std::size_t> row_of(rows->size());
    for (std::size_t row = 0; row < rows->size(); ++row)
        row_of.emplace(rows->get<int>(row, 0).value(), row);
    for (std::size_t i = 0; i < batch.size(); ++i)
        batch.answer(i, rows->get<std::string>(row_of.at(batch[i]), 1));
    co_return {};
}

void run_merged(Trial& trial) {
    const lend::Batcher<int, std::string, pg::Error> batcher(pool_for(trial, "statement"), merge);
    measure(trial, [&batcher](int id) { return batcher.call(id); });
}

constexpr const char* find_slowly = "SELECT name FROM users, pg_sleep(0.005) WHERE id = $1";

void run_slow_pool(Trial& trial) {
    measure(trial, pool_for(trial, "text"),
            [](pg::Connection& db, int id) { return db.query(find_slowly, id); });
}

void run_slow_pipeline(Trial& trial) {
    const pg::Pipeline pipeline(pool_for(trial, "text"));
    measure(trial, [&pipeline](int id) { return pipeline.query(find_slowly, id); });
}

/// The count and the time are pgbench's own. It has a client for each connection, and reads no
/// reply.
void run_pgbench(Trial& trial) {
    const std::string read = "SELECT name FROM users WHERE id = :id";
    const std::string script =
        "\\set id random(1, " + std::to_string(table_size) + ")\n" +
        (trial.workload.batches
             ? "\\startpipeline\n" + read + ";\n" + read + " + 1;\n" + read + " + 2;\n\\endpipeline"
             : read);
    const std::int64_t each = trial.iterations_per_caller * trial.workload.callers / pool_size;
    Child pgbench({"sh", "-c", "printf '%s\\n' \"$0\" | pgbench -n -M prepared -f - \"$@\"", script,
                   "-c", std::to_string(pool_size), "-t", std::to_string(each),
                   conninfo_of(trial)});
    const double count = pgbench.number_after("number of transactions actually processed: ");
    const std::chrono::duration<double> time(count / pgbench.number_after("tps = "));
    trial.counters[0].uses = static_cast<std::int64_t>(count);
    trial.elapsed = std::chrono::duration_cast<Clock::duration>(time);
}

/// One round trip, with no pool and no reset.
void run_distant_libpq(Trial& trial) {
    const std::shared_ptr<PGconn> db(PQconnectdb(conninfo_of(trial).c_str()), PQfinish);
    trial.time([&] {
        for (Timed pace(trial); pace.next();) {
            const int id = next_id();
            const std::string text = std::to_string(id);
            const char* const value = text.c_str();
            const std::shared_ptr<PGresult> rows(
                PQexecParams(db.get(), find_text, 1, nullptr, &value, nullptr, nullptr, 0),
                PQclear);
            if (PQntuples(rows.get()) == 1 && is_right(id, PQgetvalue(rows.get(), 0, 0)))
                ++trial.counters[0].uses;
        }
    });
}

template <auto work>
void run_text_pool(Trial& trial) {
    measure(trial, pool_for(trial, "text"), work);
}

template <auto work>
void run_statement_pool(Trial& trial) {
    measure(trial, pool_for(trial, "statement"), work);
}

void run_pool_with_no_reset(Trial& trial) {
    measure(trial, pool_for(trial, "no reset", {.reset = pg::Reset::transaction}), as_statement);
}

const Enter entered[] = {
    {"lend", postgres, run_text_pool<as_text>},
    {"lend-statement", postgres, run_statement_pool<as_statement>},
    {"lend-no-reset", postgres, run_pool_with_no_reset},
    {"pgbench", {&postgres, &three_64, &three_512, &far_64, &far_512}, run_pgbench},
    {"lend", postgres_1ms, run_text_pool<as_text>},
    {"lend-three", postgres_1ms, run_statement_pool<thrice>},
    {"libpq", postgres_1ms, run_distant_libpq},
    {"lend", {&row_1, &row_64, &row_512}, run_pipeline<pg::Reset::session>},
    {"lend-no-reset", {&row_64, &row_512}, run_pipeline<pg::Reset::transaction>},
    {"lend-merged", {&row_64, &row_512}, run_merged},
    {"lend-pool", {&row_1, &row_64, &row_512}, run_statement_pool<as_statement>},
    {"lend", {&three_64, &three_512, &far_64, &far_512}, run_pipeline_thrice},
    {"lend-pool", {&three_64, &three_512, &far_64, &far_512}, run_statement_pool<thrice>},
    {"lend", slow_64, run_slow_pipeline},
    {"lend-pool", slow_64, run_slow_pool}};

}  // namespace
}  // namespace bench::with_postgres
