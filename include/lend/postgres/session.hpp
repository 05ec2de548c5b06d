#pragma once

#include <algorithm>
#include <chrono>
#include <lend/io/stream.hpp>
#include <lend/postgres/cancel.hpp>
#include <lend/postgres/commits.hpp>
#include <lend/postgres/rows.hpp>
#include <lend/postgres/statement_cache.hpp>
#include <lend/postgres/waits.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

/// A libpq connection, and what lend knows of its state. It runs one exchange at a time. One that
/// is cancelled leaves it busy for good, since the answer is still to come.
class Session {
public:
    Session(Owned<PGconn> connection, std::size_t statements) noexcept
        : connection_(std::move(connection)), statements_(statements) {
        // libpq would print notices. It takes a server's last words to an idle client for one.
        PQsetNoticeReceiver(
            get(),
            [](void* self, const PGresult* notice) {
                if (ends_session(notice)) static_cast<Session*>(self)->is_ending_ = true;
            },
            this);
    }
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

    /// Runs one statement. With no `parameters` it is sent as plain text.
    static Task<pg::Result<pg::Rows>> query(std::shared_ptr<Session> self, std::string sql,
                                            std::optional<Parameters> parameters) {
        if (!self) co_return fail(pg::Error("the connection was moved from"));
        if (parameters && parameters->error()) co_return fail(*parameters->error());
        if (auto error = self->refusal_of(sql)) co_return fail(std::move(*error));
        self->is_busy_ = true;
        if (std::exchange(self->owes_rollback, false) && self->status() != PQTRANS_IDLE)
            static_cast<void>(co_await self->send_text("ROLLBACK"));

        if (self->status() == PQTRANS_IDLE && !self->statements_.unwanted.empty())
            co_await self->deallocate_unwanted();

        const bool is_commit = self->status() != PQTRANS_IDLE && commits(sql);
        Reply reply;
        if (!parameters) {
            reply = co_await self->send_text(sql.c_str());
        } else {
            reply = co_await self->run(sql, *parameters);
        }
        self->is_busy_ = false;
        co_return self->conclude(std::move(reply), is_commit);
    }

    /// For lend's own statements, which take no room in the cache.
    static Task<pg::Result<pg::Rows>> command(std::shared_ptr<Session> self, const char* sql) {
        return query(std::move(self), sql, std::nullopt);
    }

    /// Whether the next borrower can use it. It costs no round trip: a server says when it ends a
    /// session. A notification means that something listens, which only `reset` could end.
    [[nodiscard]] bool is_clean() noexcept {
        if (is_busy_ || status() != PQTRANS_IDLE) return false;
        for (int round = 0; round < 16; ++round) {
            if (drop_notifications() || is_listening_ || is_ending_) return false;
            if (nothing_to_read(PQsocket(get()))) return true;
            if (PQconsumeInput(get()) == 0) return false;
        }
        return false;
    }

    static Task<bool> ping(std::shared_ptr<Session> self) {
        const auto rows = co_await command(std::move(self), "");
        co_return rows.has_value();
    }

    /// Undoes what a borrower has left behind. False if that cannot be done.
    static Task<bool> reset(std::shared_ptr<Session> self) {
        if (!self || self->is_busy_) co_return false;
        self->owes_rollback = false;
        if (self->status() != PQTRANS_IDLE) {
            const auto rows = co_await command(self, "ROLLBACK");
            if (!rows) co_return false;
        }
        if (!self->drop_notifications() && !self->is_listening_) co_return true;
        const auto rows = co_await command(self, "UNLISTEN *");
        self->drop_notifications();
        self->is_listening_ = false;
        co_return rows.has_value();
    }

    /// Stops the statement that is running, if one is. A request that overtakes its statement does
    /// nothing, so it is repeated.
    static Task<> stop(std::shared_ptr<Session> self, Canceller canceller) {
        for (int round = 0; self && round < 3 && self->status() == PQTRANS_ACTIVE; ++round) {
            co_await canceller.cancel(self->get());
            static_cast<void>(co_await self->drain().within(std::chrono::milliseconds(200)));
        }
    }

    [[nodiscard]] PGconn* get() const noexcept { return connection_.get(); }
    [[nodiscard]] PGTransactionStatusType status() const noexcept {
        return PQtransactionStatus(get());
    }

    /// A `transaction` was cancelled, and must not take in the next statement.
    bool owes_rollback = false;

private:
    using Reply = pg::Result<Owned<PGresult>>;

    [[nodiscard]] std::optional<pg::Error> refusal_of(std::string_view sql) const {
        if (sql.find('\0') != sql.npos) return Errors::with_state("22021", "the SQL holds a NUL");
        if (sql.size() > Parameters::largest)
            return Errors::with_state("54000", "the SQL is past the limit of 1,023 MiB");
        if (PQstatus(get()) != CONNECTION_OK || is_ending_)
            return Errors::lost("the connection is lost");
        if (!is_busy_ && status() != PQTRANS_ACTIVE) return std::nullopt;
        return pg::Error("the connection is busy with a query that is running or was cancelled");
    }

    [[nodiscard]] pg::Result<pg::Rows> conclude(Reply reply, bool is_commit) {
        if (!reply) {
            const bool is_unknown = is_commit && reply.error().is_connection_lost();
            return fail(is_unknown ? Errors::outcome_unknown(reply.error()) : reply.error());
        }
        const std::string_view tag = PQcmdStatus(reply->get());
        if (is_commit && tag == "ROLLBACK") {
            return fail(Errors::with_state(
                "25P02", "the commit was turned into a rollback, since a statement had failed"));
        }
        if (tag == "LISTEN" || tag == "DO" || tag == "CALL") is_listening_ = true;
        if (tag == "DISCARD ALL" || tag == "DEALLOCATE ALL") statements_.clear();
        return pg::Rows(std::move(*reply));
    }

    Task<Reply> run(const std::string& sql, const Parameters& parameters) {
        const std::string key = parameters.signature() + ':' + sql;
        const bool is_alone = status() == PQTRANS_IDLE;
        std::string name = statements_.find(key);
        if (!name.empty()) {
            auto reply = co_await exchange(send_prepared(name, parameters));
            if (reply) co_return reply;
            const bool never_began = is_outdated(name, reply.error());
            // The types of its parameters were fixed when it was prepared, and may no longer fit.
            const std::string& state = reply.error().sqlstate();
            if (never_began || state.starts_with("22") || state.starts_with("42"))
                statements_.forget(key);
            if (!never_began || !is_alone) co_return reply;
        }
        name = statements_.make_room();
        if (name.empty()) co_return co_await exchange(send_unprepared(sql, parameters));
        if (is_alone) co_await deallocate_unwanted();
        auto prepared = co_await exchange(PQsendPrepare(get(), name.c_str(), sql.c_str(),
                                                        parameters.count(), parameters.types()));
        if (!prepared) co_return prepared;
        statements_.add(key, name);
        co_return co_await exchange(send_prepared(name, parameters));
    }

    /// Whether the server refused a prepared statement before it began to run it: a table has
    /// changed its columns, or someone has deallocated it.
    [[nodiscard]] static bool is_outdated(const std::string& name, const pg::Error& error) {
        if (error.sqlstate() == "26000") return error.message().find(name) != std::string::npos;
        return error.sqlstate() == "0A000" &&
               field_of(error.native_handle(), PG_DIAG_SOURCE_FUNCTION) ==
                   "RevalidateCachedQuery" &&
               field_of(error.native_handle(), PG_DIAG_CONTEXT).empty();
    }

    /// Only outside a transaction, which this would give its snapshot too early, or could abort.
    Task<> deallocate_unwanted() {
        while (!statements_.unwanted.empty()) {
            const std::string sql = "DEALLOCATE " + statements_.unwanted.back();
            statements_.unwanted.pop_back();
            static_cast<void>(co_await send_text(sql.c_str()));
        }
    }

    int send_prepared(const std::string& name, const Parameters& parameters) const {
        return PQsendQueryPrepared(get(), name.c_str(), parameters.count(),
                                   parameters.values().data(), parameters.lengths(),
                                   parameters.formats(), 0);
    }

    int send_unprepared(const std::string& sql, const Parameters& parameters) const {
        return PQsendQueryParams(get(), sql.c_str(), parameters.count(), parameters.types(),
                                 parameters.values().data(), parameters.lengths(),
                                 parameters.formats(), 0);
    }

    Task<Reply> send_text(const char* sql) { return exchange(PQsendQuery(get(), sql)); }

    /// Reads to the end of an exchange that was cancelled.
    Task<Reply> drain() { return exchange(1); }

    /// Sends the rest of what libpq has `accepted`, and gives the last result or the first error.
    Task<Reply> exchange(int accepted) {
        if (accepted == 0) co_return fail(failure());
        // Read while writing, or a server that is stuck sending would never take the rest.
        for (int unsent = PQflush(get()); unsent > 0; unsent = PQflush(get())) {
            const auto ready = co_await await_socket(PQsocket(get()), Until::either);
            if (!ready) co_return fail(Errors::lost(ready.error().message()));
            if (PQconsumeInput(get()) == 0) co_return fail(failure());
        }
        // Some versions of libpq leave part of a large record inside the TLS library, where the
        // socket does not show it. So an encrypted connection is also read after a pause.
        const bool is_encrypted = PQsslInUse(get()) != 0 || PQgssEncInUse(get()) != 0;
        Reply reply;
        for (auto pause = longest_pause;;) {
            while (PQisBusy(get()) == 0) {
                Owned<PGresult> next(PQgetResult(get()));
                if (!next) co_return reply;
                const ExecStatusType kind = PQresultStatus(next.get());
                if (kind == PGRES_COPY_IN || kind == PGRES_COPY_OUT || kind == PGRES_COPY_BOTH)
                    co_return fail(
                        Errors::with_state("0A000", "COPY to or from the client is not supported"));
                if (reply) reply = reply_of(std::move(next));
            }
            const auto ready = co_await await_socket(PQsocket(get()), Until::readable,
                                                     is_encrypted ? Duration(pause) : forever);
            if (!ready && ready.error() != Errc::timed_out)
                co_return fail(Errors::lost(ready.error().message()));
            pause = ready ? std::chrono::milliseconds(1) : std::min(2 * pause, longest_pause);
            if (PQconsumeInput(get()) != 0) continue;
            const bool has_last_words = !reply && reply.error().is_connection_lost();
            co_return has_last_words ? std::move(reply) : Reply(fail(failure()));
        }
    }

    [[nodiscard]] Reply reply_of(Owned<PGresult> result) {
        const ExecStatusType kind = PQresultStatus(result.get());
        if (kind != PGRES_FATAL_ERROR && kind != PGRES_BAD_RESPONSE) return result;
        is_ending_ = is_ending_ || ends_session(result.get());
        const bool is_libpqs = field_of(result.get(), PG_DIAG_SQLSTATE).empty();
        return fail(is_libpqs ? failure() : Errors::reported(std::move(result)));
    }

    /// What libpq itself has to say.
    [[nodiscard]] pg::Error failure() const {
        const char* const text = PQerrorMessage(get());
        return PQstatus(get()) == CONNECTION_BAD ? Errors::lost(text)
                                                 : Errors::with_state("", text);
    }

    /// True if there were any.
    bool drop_notifications() noexcept {
        bool had_any = false;
        while (const Owned<void> notification{PQnotifies(get())}) had_any = true;
        return had_any;
    }

    static constexpr std::chrono::milliseconds longest_pause{512};

    Owned<PGconn> connection_;
    StatementCache statements_;
    bool is_busy_ = false;
    bool is_ending_ = false;
    bool is_listening_ = false;  // or it may be
};

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
