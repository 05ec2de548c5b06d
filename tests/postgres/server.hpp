#pragma once

#include <lend/postgres.hpp>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/sockets.hpp"
#include "support/tended.hpp"

namespace lend::test::postgres_rules {

/// A private PostgreSQL, run by the script beside this file.
class Server {
public:
    Server() : conninfo(run(script_.read_line().within(patience)).value()) {}
    Server(const Server&) = delete;
    Server& operator=(const Server&) = delete;
    ~Server() { static_cast<void>(run(script_.stop())); }

    /// See the script for its orders and their answers.
    Task<std::string> order(std::string words) {
        (co_await script_.write_all(words + '\n')).value();
        co_return (co_await script_.read_line()).value();
    }

    [[nodiscard]] std::string value_of(const std::string& keyword) const {
        const std::size_t first = conninfo.find(keyword + '=') + keyword.size() + 1;
        return conninfo.substr(first, conninfo.find(' ', first) - first);
    }

    /// The first value that a statement gives, over a connection of its own.
    template <class T = std::string, class... Values>
    Task<T> ask(const char* sql, Values... values) const {
        pg::Result<pg::Connection> connection = co_await pg::connect(conninfo);
        const pg::Result<pg::Rows> rows = co_await connection.value().query(sql, values...);
        co_return rows.value().empty() ? T() : rows->get<T>(0, 0).value();
    }

    template <class... Values>
    Task<> until(const char* sql, Values... values) const {
        for (;;) {
            const bool holds = co_await ask<bool>(sql, values...);
            if (holds) co_return;
            co_await sleep(10ms);
        }
    }

    /// Starts one in front of this server, and gives its conninfo.
    Task<std::string> pgbouncer(bool pools_sessions = false) {
        const std::string port = co_await order(pools_sessions ? "pgbouncer-session" : "pgbouncer");
        co_return conninfo + " port=" + port;
    }

    Task<> terminate(int pid) const {
        co_await ask("SELECT pg_terminate_backend($1)", pid);
        co_await until("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1", pid);
    }

private:
    static Process start() {
        Command command{
            .argv = {std::filesystem::path(__FILE__).replace_filename("run"), "server"}};
        command.grace = 20s;
        return spawn(command).value();
    }

    Process script_ = start();

public:
    const std::string conninfo;
};

/// The numbers in table t, in order.
inline constexpr const char* list_t =
    "SELECT coalesce(string_agg(n::text, ' ' ORDER BY n), '') FROM t";

inline Task<> until(std::function<bool()> holds) {
    while (!holds()) co_await sleep(5ms);
}

/// The first value that a statement gives. It throws on an error.
template <class T, class... Values>
Task<T> first(pg::Connection& db, std::string sql, Values... values) {
    const pg::Result<pg::Rows> rows = co_await db.query(sql, values...);
    co_return rows.value().get<T>(0, 0).value();
}

/// The error that a statement gives.
template <class... Values>
Task<pg::Error> refusal(pg::Connection& db, std::string sql, Values... values) {
    const auto rows = co_await db.query(sql, values...);
    co_return rows ? pg::Error("none") : rows.error();
}

inline Task<> must(pg::Connection& db, std::string sql) { (co_await db.query(sql)).value(); }

/// The first value that a statement gives to a borrower of its own, or its error behind a "!".
template <class Sql, class... Values>
Task<std::string> borrow(pg::Pool pool, Sql sql, Values... values) {
    const auto work = [&](pg::Connection& db) { return db.query(sql, values...); };
    const pg::Result<pg::Rows> rows = co_await pool.with(work);
    if (!rows) co_return '!' + rows.error().message();
    if (rows->empty() || rows->columns() == 0) co_return "";
    co_return rows->get<std::optional<std::string>>(0, 0).value().value_or("NULL");
}

/// A pool whose own `open` hook runs these statements.
inline pg::Pool pool_opened_with(const std::string& conninfo,
                                 const std::vector<std::string>& script) {
    auto hooks = pg::hooks(conninfo);
    hooks.open = [conninfo, script]() -> Task<pg::Result<pg::Connection>> {
        pg::Result<pg::Connection> db = co_await pg::connect(conninfo);
        for (const std::string& sql : script) co_await must(db.value(), sql);
        co_return db;
    };
    return pg::Pool::of({.maximum = 1, .reset_unsettled = true}, std::move(hooks));
}

template <class Body>
void on_a_connection(Body body, pg::Options options = {}) {
    const Server server;
    run_for_real([&]() -> Task<> {
        pg::Result<pg::Connection> db = co_await pg::connect(server.conninfo, options);
        co_await body(server, db.value());
    });
}

/// This makes the connection wait for its resets from then on.
inline int pid_of(const pg::Connection& db) { return PQbackendPID(db.native_handle()); }

}  // namespace lend::test::postgres_rules
