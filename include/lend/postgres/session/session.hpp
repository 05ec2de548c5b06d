#pragma once

#include <chrono>
#include <lend/postgres/connecting/cancel.hpp>
#include <lend/postgres/connecting/server_role.hpp>
#include <lend/postgres/session/first_words.hpp>
#include <lend/postgres/session/preparer.hpp>
#include <lend/postgres/session/resetter.hpp>
#include <lend/postgres/session/wire.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// A session does not wait for its own commands. It notes that it owes a reset or a BEGIN, and sends
// that ahead of the next statement, in the same group. If it fails, the server skips the statement,
// so the session may `settle` its debts one by one and send the statement again. Nothing that the
// server may have begun to run is ever sent twice.

namespace lend::detail::pq {

/// One statement of a user's, and what has come of it.
struct Request {
    std::string sql;
    Parameters values;
    Asked asked = Asked::by_nobody;
    // Null unless it may have stored something: a word for it while unanswered, and then "work".
    const char* effect = nullptr;
};

/// What lend knows of the state of one session on the server. For one task at a time.
class Session {
public:
    Session(Owned<PGconn> connection, std::size_t statement_cache)
        : wire_(std::move(connection)), preparer_(wire_, statement_cache) {}

    [[nodiscard]] Wire& wire() noexcept { return wire_; }

    /// Makes doubles exact, and finds out whether a proxy stands in between: that gives its clients
    /// numbers of its own. False if the connection is lost.
    Task<bool> start() {
        const Reply reply = co_await wire_.ask(
            "SELECT pg_backend_pid(), (SELECT reset_val::int < 1 FROM pg_settings "
            "WHERE name = 'extra_float_digits')");
        is_proxied_ =
            !reply || PQgetvalue(reply->get(), 0, 0) != std::to_string(PQbackendPID(wire_.get()));
        rounds_doubles_ = reply && *PQgetvalue(reply->get(), 0, 1) == 't';
        if (rounds_doubles_) co_await wire_.insist(exact_doubles);
        co_return !wire_.is_lost();
    }

    Task<Reply> run(Request& request) {
        std::optional<pg::Error> outdated;
        for (int skips = 0;;) {
            // A hang-up that is seen before the statement leaves casts no doubt on it.
            take_in();
            if (must_settle()) co_await settle(false);
            if (wire_.is_lost()) co_return fail(wire_.loss());

            const bool is_first = !is_in_transaction();  // of its transaction, or in none
            const bool opens_transaction = owes_begin_;
            const bool stands_alone = is_first && !opens_transaction;
            const bool is_commit = !stands_alone && commits(request.sql);
            if (is_commit) request.effect = "commit";
            if (stands_alone && may_store(request.sql)) request.effect = "statement";
            const bool was_prepared = queue(request);
            co_await wire_.exchange();

            Answers answers = digest();
            const Fate fate = answers[Part::statement];
            if (fate == Fate::unanswered || (fate == Fate::done && !wire_.is_idle())) {
                if (request.effect == nullptr) co_return fail(wire_.loss());
                co_return fail(Errors::unknown(request.effect, wire_.loss()));
            }
            // The same refusal of a fresh statement was the fault of its values.
            if (outdated && (fate == Fate::done || answers.error->message() != outdated->message()))
                StatementCache::announce_migration();
            if (fate == Fate::done) co_return conclude(request, std::move(answers.rows), is_commit);

            pg::Error& error = *answers.error;
            const bool has_begun = fate == Fate::failed && !(was_prepared && never_began(error));
            request.effect =
                has_begun && stands_alone && may_commit_inside(request.sql) ? "work" : nullptr;
            if (has_begun && was_prepared && is_misfit(error) && !answers.rows)
                preparer_.cache.forget_last_found();
            if (has_begun || answers[Part::prepare] == Fate::failed) co_return fail(error);

            if (fate == Fate::skipped) {
                if (++skips < Wire::most_tries) continue;
                wire_.sever();
                co_return fail(Errors::lost("could not ready the session: " + error.message()));
            }
            // It is outdated. The refusal has aborted its transaction, which can only begin anew.
            preparer_.cache.forget_all();
            if (!is_first || outdated) {
                StatementCache::announce_migration();
                co_return fail(error);
            }
            outdated = std::move(error);
            owes_rollback_ = owes_begin_ = opens_transaction;
        }
    }

    /// Pays what it owes and hears the answers; a BEGIN only if `begins`. What cannot be paid costs
    /// the connection.
    Task<> settle(bool begins) {
        if (!wire_.is_idle() || wire_.is_awaited()) {
            co_await wire_.exchange();
            static_cast<void>(digest());
        }
        if (owes_rollback_ && wire_.status() != PQTRANS_IDLE) co_await wire_.insist("ROLLBACK");
        owes_rollback_ = false;
        co_await resetter_.settle(is_proxied_);
        if (begins && owes_begin_) co_await wire_.insist("BEGIN");
        if (begins) owes_begin_ = false;
    }

    [[nodiscard]] bool is_settled() const noexcept {
        return wire_.is_idle() && !resetter_.is_due() && !owes_begin_ && !must_settle();
    }

    // A statement that nobody waits for any more.

    /// A request to cancel that overtakes its statement does nothing, so it is repeated.
    Task<> stop() {
        take_in();
        for (auto pause = std::chrono::milliseconds(20);; pause *= 2) {
            if (!wire_.is_idle() && !wire_.is_lost()) co_await cancel(wire_.get(), opened_);
            const Result<void> drained = co_await wire_.exchange().within(pause);
            if (drained) break;
        }
        static_cast<void>(digest());
    }

    /// For a statement that has failed without the server's doing, as one that has outrun a request
    /// to cancel. No COMMIT may then store it, or the rest without it.
    Task<> spoil_transaction() {
        if (owes_rollback_ || owes_begin_) co_await settle(true);
        while (wire_.status() == PQTRANS_INTRANS && !wire_.is_lost())
            static_cast<void>(
                co_await wire_.ask("SELECT 'a statement has failed in the client'::int"));
    }

    // Transactions.

    [[nodiscard]] bool has_transaction() const noexcept {
        return owes_begin_ || (is_in_transaction() && !owes_rollback_);
    }

    void begin_transaction() noexcept { owes_begin_ = true; }

    /// True if the server has yet to hear of the transaction, which is then over.
    [[nodiscard]] bool withdraw_transaction() noexcept { return std::exchange(owes_begin_, false); }

    void give_up_transaction() noexcept {
        owes_begin_ = false;
        owes_rollback_ = is_in_transaction() || wire_.is_awaited();
    }

    [[nodiscard]] bool owes_rollback() const noexcept { return owes_rollback_; }

    // Leases.

    void enter_pool() noexcept {
        if (resetter_.enter_pool()) role_.accept_present();
    }

    /// False if the session cannot be reset.
    [[nodiscard]] bool end_lease() noexcept {
        owes_begin_ = false;
        return resetter_.end_lease() && !wire_.is_lost();
    }

    /// Whether the next borrower may have the connection before its reset has been answered. A
    /// session that has turned read-only may be so by its borrower's doing, which the reset shows.
    [[nodiscard]] bool can_defer_reset() const noexcept {
        return !owes_rollback_ && (!resetter_.is_due() || (resetter_.is_likely_to_succeed() &&
                                                           !wire_.is_exposed && role_.holds()));
    }

    /// Whether no borrower has taken the reset along yet, or its Sync.
    [[nodiscard]] bool has_loose_end() const noexcept {
        return !wire_.is_lost() && (resetter_.is_unsent() || wire_.is_open());
    }

    /// Without its Sync, the next statement can still join its group. But until then the server
    /// shows the session as active, and a proxy keeps a server's connection for it.
    void send_reset(bool leaves_open) {
        if (resetter_.is_unsent()) resetter_.queue();
        if (!leaves_open || is_proxied_) wire_.sync();
        wire_.flush();
    }

    /// All that `pg::Reset::transaction` does. False if that has failed.
    Task<bool> roll_back_and_unlisten() {
        give_up_transaction();
        if (owes_rollback_) co_await settle(false);
        co_await resetter_.unlisten();
        co_return !wire_.is_lost();
    }

    /// Whether the next borrower can use it. It costs no round trip: a server says when it ends a
    /// session. A notification means that something listens, which only a reset could end.
    [[nodiscard]] bool is_clean() {
        if (!take_in() || wire_.is_lost() || !role_.holds()) return false;
        if (resetter_.is_due()) return !resetter_.has_failed();
        return wire_.status() == PQTRANS_IDLE && !wire_.drop_notifications() &&
               !resetter_.may_listen();
    }

    /// Whether the server answers, and has the role that was asked for.
    Task<bool> ping() {
        co_await settle(false);
        const Reply reply = co_await wire_.ask("");
        co_return reply.has_value() && role_.holds();
    }

private:
    static constexpr const char* exact_doubles = "SET extra_float_digits = 3";

    /// As the next statement will find it.
    [[nodiscard]] bool is_in_transaction() const noexcept {
        const PGTransactionStatusType status = wire_.status();
        return !resetter_.is_due() && (status == PQTRANS_INTRANS || status == PQTRANS_INERROR);
    }

    bool take_in() {
        const bool is_quiet = wire_.take_in();
        if (resetter_.is_sent() && wire_.is_idle()) static_cast<void>(digest());
        return is_quiet;
    }

    /// A proxy may send the group after a Sync to another server.
    [[nodiscard]] bool must_settle() const noexcept {
        return wire_.is_awaited() || owes_rollback_ || resetter_.must_settle() ||
               (is_proxied_ && !wire_.is_idle());
    }

    /// Queues what is owed and the statement. True if that had been prepared before.
    bool queue(const Request& request) {
        const bool is_first = !is_in_transaction();
        const bool follows_reset = resetter_.is_due();
        // A reset in an earlier group guards nothing, and another is quicker than its answer.
        if (follows_reset && !wire_.is_open()) resetter_.queue();
        resetter_.note_sent();

        // Behind a proxy, the next statement may reach a session that has prepared nothing.
        const Preparer::Way way =
            preparer_.choose(request.sql, request.values,
                             is_proxied_ ? Asked::by_nobody : request.asked, follows_reset);
        if (is_first && !follows_reset) preparer_.queue_deallocations(true);
        if (is_first && rounds_doubles_ &&
            (std::exchange(may_have_lost_settings_, false) || is_proxied_)) {
            for (const char* sql : {"BEGIN", exact_doubles, "COMMIT"})
                wire_.queue(Part::other, sql);
        }
        if (owes_begin_) wire_.queue(Part::begin, "BEGIN");
        preparer_.queue(way, request.sql, request.values);
        return way.was_prepared();
    }

    /// Takes note of the answers, whether or not anyone still waits for them.
    [[nodiscard]] Answers digest() {
        Answers answers = wire_.take_answers();
        resetter_.digest(answers);
        preparer_.digest(answers);
        if (answers[Part::begin] == Fate::done) owes_begin_ = false;
        const std::string_view tag = answers.rows ? PQcmdStatus(answers.rows.get()) : "";
        if (tag == "RESET" || tag == "DISCARD ALL") may_have_lost_settings_ = true;
        return answers;
    }

    [[nodiscard]] Reply conclude(Request& request, Owned<PGresult> rows, bool is_commit) {
        resetter_.note_success(request.sql, request.values);
        if (request.effect != nullptr) request.effect = "work";
        if (!is_commit || std::string_view(PQcmdStatus(rows.get())) != "ROLLBACK") return rows;
        request.effect = nullptr;
        return fail(Errors::with_state(
            "25P02", "the commit was turned into a rollback, since a statement had failed"));
    }

    Wire wire_;
    Preparer preparer_;
    Resetter resetter_{wire_, preparer_};
    ServerRole role_{wire_.get()};
    const TimePoint opened_ = precise_now();
    bool is_proxied_ = false;
    bool rounds_doubles_ = false;  // unless it is told not to
    bool may_have_lost_settings_ = false;
    bool owes_begin_ = false;
    bool owes_rollback_ = false;
};

}  // namespace lend::detail::pq
