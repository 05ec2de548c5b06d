#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <lend/base/support/validate.hpp>
#include <lend/pool/work/use.hpp>
#include <lend/postgres/connecting/connect.hpp>
#include <lend/postgres/session/flows.hpp>
#include <lend/postgres/session/shared_session.hpp>
#include <lend/postgres/statement.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace lend {
namespace detail::pq {
struct Access;
}

namespace pg {

/// What a pool undoes when a connection is given back.
enum class Reset : unsigned char {
    session,      // all that the borrower has done to the session, back to how `open` left it
    transaction,  // only an open transaction and a LISTEN
};

struct Options {
    /// How many statements each connection prepares though they are no `Statement`, up to 65,536.
    std::ptrdiff_t statement_cache = 0;
    Reset reset = Reset::session;
};

/// A connection to PostgreSQL that blocks no loop. It belongs to no executor. One task at a time
/// may use it. The server is told to stop a query that is cancelled, and the next waits for that.
class Connection {
public:
    Connection(Connection&&) noexcept = default;
    Connection& operator=(Connection&&) noexcept = default;

    /// Runs one statement: text, or a `Statement`, which is prepared at its first use on this
    /// connection. The values go apart from the SQL, as $1, $2 and so on. Each has a `Codec`, or is
    /// an optional of such a type, or `std::nullopt`. All are copied.
    template <class... Values>
    Task<Result<Rows>> query(std::string_view sql, const Values&... values) {
        return run(detail::pq::Commands::alone(sql, detail::pq::Parameters(values...)));
    }

    template <class... Values>
    Task<Result<Rows>> query(const Statement& statement, const Values&... values) {
        return run(detail::pq::Commands::alone(statement, detail::pq::Parameters(values...)));
    }

    /// Only so that an old GCC says what it cannot do.
    template <detail::pq::Sql Sql, class... Values>
        requires(detail::FragileAggregate<Values> || ...)
    Task<Result<Rows>> query(const Sql& sql, Values&&... values) {
        detail::refuse_fragile_arguments<Values...>();
        return query(sql, std::as_const(values)...);
    }

    /// Runs the statements of `bind` in one round trip, and gives the rows of each. They are one
    /// transaction, or part of the one that is open.
    template <std::same_as<Bound>... Bounds>
    Task<Result<std::tuple<Rows, detail::pq::RowsOf<Bounds>...>>> batch(Bound first,
                                                                        Bounds... rest) {
        return detail::pq::SharedSession::run<detail::pq::AsTuple<1 + sizeof...(Bounds)>>(
            session_, detail::pq::Commands::in(std::move(first), std::move(rest)...));
    }

    Task<Result<std::vector<Rows>>> batch(std::vector<Bound> statements) {
        return detail::pq::SharedSession::run<detail::pq::AsVector>(
            session_, detail::pq::Commands::in(std::move(statements)));
    }

    /// Runs any number of statements, which take no values. They are one transaction unless they
    /// say otherwise, and their rows are dropped.
    Task<Result<void>> execute(std::string_view script) {
        static_cast<void>(detail::take(script, detail::byte_order_mark));
        return detail::pq::execute(session_, {std::string(script)});
    }

    // These three hold only a part of their data at a time, and give the number of rows. Each is a
    // transaction, or part of the one that is open. The callback may be awaitable, and may give a
    // `Result`, whose error ends the statement.

    /// Calls `on_rows(const Rows&)` with each part of what a query gives.
    template <detail::pq::Sql Sql, detail::pq::Sink<const Rows&> OnRows, class... Values>
    auto stream(const Sql& sql, OnRows&& on_rows, Values&&... values) {
        detail::refuse_fragile_arguments<Values...>();
        return flow<detail::pq::FlowKind::stream>(
            detail::pq::Commands::alone(sql, detail::pq::Parameters(values...)),
            std::forward<OnRows>(on_rows));
    }

    /// Calls `sink(std::string_view)` with each part of a COPY ... TO STDOUT: some whole rows.
    template <detail::pq::Sink<std::string_view> Sink>
    auto copy_out(std::string_view sql, Sink&& sink) {
        return flow<detail::pq::FlowKind::copy_out>({std::string(sql)}, std::forward<Sink>(sink));
    }

    /// Gives a COPY ... FROM STDIN the strings of `source()`, cut anywhere, until one is empty.
    template <detail::pq::Source Source>
    auto copy_in(std::string_view sql, Source&& source) {
        return flow<detail::pq::FlowKind::copy_in>({std::string(sql)},
                                                   std::forward<Source>(source));
    }

    /// Awaits `body()` or `body(connection)` in a transaction. It commits unless the body gives an
    /// error, throws or is cancelled. The result is the body's, as with `Pool::with`. Inside
    /// another transaction it is a savepoint, and runs once.
    template <class Body>
        requires std::invocable<std::decay_t<Body>&> ||
                 std::invocable<std::decay_t<Body>&, Connection&>
    auto transaction(TransactionOptions options, Body&& body) {
        detail::refuse_fragile_temporary<Body>();
        detail::require_callable(body, "transaction");
        using Call = OnConnection<std::decay_t<Body>>;
        return detail::pq::Transaction<Call>(session_, options, detail::pq::Inside::savepoint,
                                             Call{std::forward<Body>(body), this});
    }

    template <class Body>
        requires std::invocable<std::decay_t<Body>&> ||
                 std::invocable<std::decay_t<Body>&, Connection&>
    auto transaction(Body&& body) {
        return transaction(TransactionOptions(), std::forward<Body>(body));
    }

    /// Whether another borrower could use it: it is not lost, busy, listening or in a transaction.
    [[nodiscard]] bool is_clean() { return session_ && session_->is_clean(); }

    /// It is in non-blocking mode. Leave it so, with no result unread. The first call may block for
    /// a round trip, up to 2 s, to hear of a reset or a BEGIN. From then on this connection waits
    /// for those.
    [[nodiscard]] PGconn* native_handle() const noexcept {
        return session_ ? detail::pq::SharedSession::expose(session_) : nullptr;
    }

private:
    friend detail::pq::Access;

    template <class Body>
    struct OnConnection {
        auto operator()() {
            if constexpr (std::invocable<Body&, Connection&>) {
                return std::invoke(body, *connection);
            } else {
                return body();
            }
        }

        Body body;
        Connection* connection;
    };

    template <detail::pq::FlowKind Kind, class Callback>
    detail::pq::Flowing<Kind, Callback> flow(detail::pq::Command command, Callback&& callback) {
        detail::refuse_fragile_temporary<Callback>();
        detail::require_callable(callback, "a stream or a COPY");
        return {session_,
                {},
                detail::pq::Inside::part,
                {session_, std::move(command), std::forward<Callback>(callback)}};
    }

    Task<Result<Rows>> run(detail::pq::Command&& command) {
        return detail::pq::SharedSession::run<detail::pq::AsRows>(session_,
                                                                  std::array{std::move(command)});
    }

    explicit Connection(detail::pq::SharedSession::Self session) noexcept
        : session_(std::move(session)) {}

    detail::pq::SharedSession::Self session_;  // its tasks share it
};

}  // namespace pg

struct detail::pq::Access {
    static void validate(const pg::Options& options) {
        const Validator field("pg::Options");
        field.at_least("statement_cache", options.statement_cache, 0);
        field.at_most("statement_cache", options.statement_cache, 65536);
        field.require("reset", options.reset <= pg::Reset::transaction,
                      "must be session or transaction");
    }

    static Task<pg::Result<pg::Connection>> open(std::string conninfo, pg::Options options) {
        auto connection = co_await connect(std::move(conninfo));
        if (!connection) co_return fail(connection.error());
        const auto session = std::make_shared<SharedSession>(
            std::move(*connection), static_cast<std::size_t>(options.statement_cache));
        const bool is_started = co_await session->unshared().start();
        if (!is_started) co_return fail(session->unshared().wire().loss());
        co_return pg::Connection(session);
    }

    /// Null if it was moved from.
    [[nodiscard]] static const SharedSession::Self& session_of(
        pg::Connection& connection) noexcept {
        return connection.session_;
    }
};

template <>
struct detail::Use<pg::Connection> {
    static void opened(pg::Connection& connection) noexcept {
        if (const auto& session = pq::Access::session_of(connection)) session->enter_pool();
    }

    static void begin_work(pg::Connection& connection) noexcept {
        if (const auto& session = pq::Access::session_of(connection)) session->begin_work();
    }

    [[nodiscard]] static const char* end_work(pg::Connection& connection) noexcept {
        const auto& session = pq::Access::session_of(connection);
        return session ? session->end_work() : nullptr;
    }

    [[nodiscard]] static bool has_passed_data(pg::Connection& connection) noexcept {
        const auto& session = pq::Access::session_of(connection);
        return session && session->has_begun_flow();
    }
};

namespace pg {

/// One connection outside any pool. `conninfo` is libpq's, as keywords or as a URI, and is copied.
inline Task<Result<Connection>> connect(std::string_view conninfo, Options options = {}) {
    detail::pq::Access::validate(options);
    return detail::pq::Access::open(std::string(conninfo), options);
}

}  // namespace pg
}  // namespace lend
