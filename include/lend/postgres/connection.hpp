#pragma once

#include <concepts>
#include <cstddef>
#include <lend/base/support/validate.hpp>
#include <lend/pool/work/use.hpp>
#include <lend/postgres/connecting/connect.hpp>
#include <lend/postgres/session/shared_session.hpp>
#include <lend/postgres/session/transaction.hpp>
#include <lend/postgres/statement.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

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

    /// Runs one statement. The values go apart from the SQL, as $1, $2 and so on: text, numbers,
    /// `bool`, ranges of `std::byte`, optionals of those, or `std::nullopt`. All are copied.
    template <detail::pq::Parameter... Values>
    Task<Result<Rows>> query(std::string_view sql, const Values&... values) {
        return detail::pq::SharedSession::query(
            session_,
            {std::string(sql), detail::pq::Parameters(values...), detail::pq::Asked::by_cache});
    }

    /// The same, prepared at its first use on this connection.
    template <detail::pq::Parameter... Values>
    Task<Result<Rows>> query(const Statement& statement, const Values&... values) {
        return detail::pq::SharedSession::query(
            session_,
            {statement.sql_, detail::pq::Parameters(values...), detail::pq::Asked::by_statement});
    }

    /// Awaits `body()` or `body(connection)` in a transaction. It commits unless the body gives an
    /// error, throws or is cancelled. The result is the body's, as with `Pool::with`.
    template <class Body>
        requires std::invocable<std::decay_t<Body>&> ||
                 std::invocable<std::decay_t<Body>&, Connection&>
    auto transaction(Body&& body) {
        detail::refuse_fragile_temporary<Body>();
        detail::require_callable(body, "transaction");
        using Call = Bound<std::decay_t<Body>>;
        return detail::pq::Transaction<Call>(session_, Call{std::forward<Body>(body), this});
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
    struct Bound {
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
};

namespace pg {

/// One connection outside any pool. `conninfo` is libpq's, as keywords or as a URI, and is copied.
inline Task<Result<Connection>> connect(std::string_view conninfo, Options options = {}) {
    detail::pq::Access::validate(options);
    return detail::pq::Access::open(std::string(conninfo), options);
}

}  // namespace pg
}  // namespace lend
