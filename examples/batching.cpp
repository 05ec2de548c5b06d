// 256 callers look users up by their key, over 8 connections to PostgreSQL, in three ways.

#include <lend/postgres.hpp>

#include <chrono>
#include <cstdio>
#include <exception>
#include <map>
#include <stdexcept>
#include <string>

using namespace std::chrono_literals;
namespace pg = lend::pg;
using lend::Task;

constexpr int users = 10'000;
const pg::Statement find_one("SELECT name FROM users WHERE id = $1");
const pg::Statement find_many("SELECT id, name FROM users WHERE id = ANY($1)");

/// One query for all who are waiting.
Task<pg::Result<void>> find_together(pg::Connection& db,
                                     lend::Batch<int, std::string, pg::Error>& batch) {
    std::string ids;
    for (std::size_t i = 0; i < batch.size(); ++i)
        ids += (i == 0 ? '{' : ',') + std::to_string(batch[i]);
    const pg::Result<pg::Rows> rows = co_await db.query(find_many, ids + '}');
    if (!rows) co_return lend::fail(rows.error());

    std::map<int, std::string> names;
    for (std::size_t row = 0; row < rows->size(); ++row)
        names[rows->get<int>(row, 0).value()] = rows->get<std::string>(row, 1).value();
    for (std::size_t i = 0; i < batch.size(); ++i) batch.answer(i, names[batch[i]]);
    co_return {};
}

std::string name_in(const pg::Rows& rows) { return rows.get<std::string>(0, 0).value(); }
std::string name_in(const std::string& name) { return name; }

/// Runs the callers for a second, and checks every reply.
template <class Find>
Task<> show_rate(const char* way, Find find) {
    int next = 0;
    long served = 0;
    const auto caller = [&]() -> Task<> {
        for (;; ++served) {
            const int id = next++ % users + 1;
            const auto found = co_await find(id);
            if (name_in(found.value()) != "user " + std::to_string(id))
                throw std::runtime_error("a wrong reply");
        }
    };
    co_await lend::scope([&](lend::Scope& callers) -> Task<> {
        for (int i = 0; i < 256; ++i) callers.spawn(caller());
        co_await lend::sleep(300ms);  // to connect, and to prepare
        served = 0;
        co_await lend::sleep(1s);
        std::printf("%-28s %9ld requests a second\n", way, served);
        callers.cancel();
    });
}

Task<> app(std::string conninfo) {
    const pg::Pool pool = pg::pool(conninfo, {.maximum = 8});
    const pg::Pipeline pipeline(pool);
    const lend::Batcher<int, std::string, pg::Error> batcher(pool, find_together);

    const auto made = co_await pipeline.batch(
        pg::bind("CREATE TABLE users (id int PRIMARY KEY, name text)"),
        pg::bind("INSERT INTO users SELECT id, 'user ' || id FROM generate_series(1, $1) id",
                 users),
        pg::bind("ANALYZE users"));
    made.value();

    co_await show_rate("a lease for each request", [&](int id) {
        return pool.with([id](pg::Connection& db) { return db.query(find_one, id); });
    });
    co_await show_rate("a pipeline", [&](int id) { return pipeline.query(find_one, id); });
    co_await show_rate("keys merged into one query", [&](int id) { return batcher.call(id); });
}

int main(int argc, char** argv) try {
    if (argc != 2)
        throw std::runtime_error("usage: batching CONNINFO, of a database with no table `users`");
    lend::run(app(argv[1]));
} catch (const std::exception& error) {
    std::fprintf(stderr, "batching: %s\n", error.what());
    return 1;
}
