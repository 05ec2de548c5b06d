#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <lend/postgres/baseline.hpp>
#include <lend/postgres/cancel.hpp>
#include <lend/postgres/first_words.hpp>
#include <lend/postgres/server_role.hpp>
#include <lend/postgres/statement_cache.hpp>
#include <lend/postgres/wire.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// A session does not wait for its own commands. It notes that it owes a reset or a BEGIN, and sends
// that ahead of the next statement, in the same group. If it fails, the server skips the statement,
// so the session may `settle` its debts one by one and send the statement again. Nothing that the
// server may have begun to run is ever sent twice.

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

/// One statement of a user's, and what has come of it.
struct Request {
    std::string sql;
    Parameters values;
    Asked asked = Asked::by_nobody;
    const char* effect = nullptr;  // as a chain has it
};

/// What lend knows of the state of one session on the server. For one task at a time.
class Session {
public:
    Session(Owned<PGconn> connection, std::size_t statement_cache)
        : wire_(std::move(connection)), role_(wire_.get()), statements_(statement_cache) {}

    /// Makes doubles exact, and finds out whether a proxy stands in between: that gives its clients
    /// numbers of its own. False if the connection is lost.
    Task<bool> start() {
        Reply reply = co_await wire_.ask(
            "SELECT pg_backend_pid(), (SELECT reset_val::int < 1 FROM pg_settings "
            "WHERE name = 'extra_float_digits')");
        is_proxied_ =
            !reply || PQgetvalue(reply->get(), 0, 0) != std::to_string(PQbackendPID(wire_.get()));
        rounds_doubles_ = reply && *PQgetvalue(reply->get(), 0, 1) == 't';
        if (rounds_doubles_) reply = co_await wire_.ask(exact_doubles);
        static_cast<void>(wire_.take_answers());
        co_return !wire_.is_lost();
    }

    Task<Reply> run(Request& request) {
        std::optional<pg::Error> outdated;
        for (int skips = 0;;) {
            // A hang-up that is seen before the statement leaves casts no doubt on it.
            take_in();
            if (must_settle()) co_await settle(false);
            if (wire_.is_lost()) co_return fail(wire_.loss());

            const bool is_first = !is_in_transaction();
            const bool opens_transaction = owes_begin_;
            const bool is_commit = (!is_first || owes_begin_) && commits(request.sql);
            const bool stands_alone = is_first && !owes_begin_ && may_store(request.sql);
            request.effect = is_commit ? "commit" : stands_alone ? "statement" : nullptr;
            const bool was_prepared = queue(request);
            co_await wire_.exchange();

            Answers answers = digest();
            const Fate fate = answers[Part::statement];
            if (fate == Fate::failed || fate == Fate::skipped) {
                request.effect =
                    fate == Fate::failed && may_commit_inside(request.sql) && stands_alone
                        ? "work"
                        : nullptr;
            } else if (wire_.is_lost() && !wire_.is_idle()) {
                co_return fail(request.effect ? Errors::unknown(request.effect, wire_.loss())
                                              : wire_.loss());
            }
            if (outdated && (fate == Fate::done || answers.error->message() != outdated->message()))
                StatementCache::announce_migration();
            if (fate == Fate::done) co_return conclude(request, std::move(answers.rows), is_commit);

            if (fate == Fate::skipped && answers[Part::prepare] != Fate::failed) {
                if (++skips < most_tries) continue;
                wire_.sever();
                co_return fail(
                    Errors::lost("could not ready the session: " + answers.error->message()));
            }
            if (!was_prepared || !never_began(*answers.error)) {
                if (was_prepared && !answers.rows && is_misfit(*answers.error))
                    statements_.forget_last_found();
                co_return fail(*answers.error);
            }
            statements_.forget_all();
            if (!is_first || outdated) {
                StatementCache::announce_migration();
                co_return fail(*answers.error);
            }
            outdated = std::move(answers.error);
            owes_rollback_ = owes_begin_ = opens_transaction;
        }
    }

    /// Whether the server answers, and has the role that was asked for.
    Task<bool> ping() {
        co_await settle(false);
        const Reply reply = co_await wire_.ask("");
        static_cast<void>(digest());
        co_return reply&& role_.holds();
    }

    /// Pays what it owes and hears the answers; a BEGIN only if `begins`. What cannot be paid costs
    /// the connection.
    Task<> settle(bool begins) {
        if (!wire_.is_idle() || wire_.is_awaited()) {
            co_await wire_.exchange();
            static_cast<void>(digest());
        }
        const bool wants_rollback = owes_rollback_ || reset_ != Reset::none;
        if (wants_rollback && status() != PQTRANS_IDLE) co_await insist("ROLLBACK");
        owes_rollback_ = false;
        if (owes_baseline_) {
            can_reset_ = co_await baseline_.take(wire_, is_dirty_ || was_exposed_in_open_,
                                                 was_exposed_in_open_);
            first_dialect_ = dialect();
            owes_baseline_ = is_dirty_ = false;
        }
        if (reset_ != Reset::none) co_await reset_now();
        if (begins && owes_begin_) co_await insist("BEGIN");
        if (begins) owes_begin_ = false;
        static_cast<void>(wire_.take_answers());
    }

    [[nodiscard]] bool is_settled() const noexcept {
        return wire_.is_idle() && reset_ == Reset::none && !owes_baseline_ && !owes_begin_ &&
               !owes_rollback_;
    }

    /// Stops the exchange that nobody waits for any more. A request to cancel that overtakes its
    /// statement does nothing, so it is repeated.
    Task<> stop() {
        take_in();
        for (auto pause = std::chrono::milliseconds(20);; pause *= 2) {
            if (!wire_.is_idle() && !wire_.is_lost()) co_await cancel(wire_.get(), opened_);
            const Result<void> drained = co_await wire_.exchange().within(pause);
            if (drained) break;
        }
        static_cast<void>(digest());
    }

    /// After `stop`. The statement may have outrun the request, but its caller was told that it had
    /// failed. So no COMMIT may store it.
    Task<> spoil_transaction() {
        if (owes_rollback_) co_return co_await settle(false);
        while (status() == PQTRANS_INTRANS && !wire_.is_lost())
            static_cast<void>(co_await wire_.ask("SELECT 'lend has cancelled a statement'::int"));
        static_cast<void>(wire_.take_answers());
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

    /// The session is now as each borrower is to find it.
    void enter_pool() noexcept {
        was_exposed_in_open_ = is_exposed;
        if (is_dirty_ || is_exposed) role_.accept_present();
        if (!std::exchange(is_pooled_, true)) owes_baseline_ = true;
    }

    /// False if the session cannot be reset.
    [[nodiscard]] bool end_lease() noexcept {
        owes_begin_ = false;
        if (!owes_baseline_ && (std::exchange(is_dirty_, false) || is_exposed))
            reset_ = Reset::unsent;
        return can_reset_ && !wire_.is_lost();
    }

    /// Whether the next borrower may have the connection before its reset has been answered: only
    /// if the reset is all but sure to succeed, and that borrower will not use libpq directly.
    [[nodiscard]] bool can_defer_reset() const noexcept {
        return reset_ == Reset::none || (!is_exposed && !needs_care() && role_.holds() &&
                                         (has_been_reset_ || !baseline_.has_settings()));
    }

    /// Whether no borrower has taken the reset along yet, or its Sync.
    [[nodiscard]] bool has_loose_end() const noexcept {
        return !wire_.is_lost() && (reset_ == Reset::unsent || wire_.is_open());
    }

    /// Without its Sync, the next statement can still join its group. But until then the server
    /// shows the session as active, and a proxy keeps a server's connection for it.
    void send_reset(bool leaves_open) {
        if (reset_ == Reset::unsent) queue_reset();
        if (!leaves_open || is_proxied_) wire_.sync();
        wire_.flush();
    }

    /// All that `pg::Reset::transaction` does. False if that has failed.
    Task<bool> roll_back_and_unlisten() {
        owes_begin_ = false;
        if (wire_.is_awaited()) co_await settle(false);
        if (is_in_transaction()) co_await insist("ROLLBACK");
        owes_rollback_ = false;
        if (wire_.drop_notifications() || is_listening_) co_await insist("UNLISTEN *");
        wire_.drop_notifications();
        is_listening_ = false;
        co_return !wire_.is_lost();
    }

    /// Whether the next borrower can use it. It costs no round trip: a server says when it ends a
    /// session. A notification means that something listens, which only a reset could end.
    [[nodiscard]] bool is_clean() {
        if (!take_in() || wire_.is_lost() || !role_.holds()) return false;
        if (reset_ != Reset::none) return reset_ != Reset::failed;
        return status() == PQTRANS_IDLE && !wire_.drop_notifications() && !is_listening_;
    }

    [[nodiscard]] Wire& wire() noexcept { return wire_; }

    /// Its user has had libpq's object, and may do anything with that at any time. Any thread.
    std::atomic<bool> is_exposed{false};

private:
    enum class Reset : unsigned char { none, unsent, sent, failed };

    static constexpr const char* exact_doubles = "SET extra_float_digits = 3";

    [[nodiscard]] PGTransactionStatusType status() const noexcept {
        return PQtransactionStatus(wire_.get());
    }

    /// As the next statement will find it.
    [[nodiscard]] bool is_in_transaction() const noexcept {
        return reset_ == Reset::none &&
               (status() == PQTRANS_INTRANS || status() == PQTRANS_INERROR);
    }

    bool take_in() {
        const bool is_quiet = wire_.take_in();
        if (reset_ == Reset::sent && wire_.is_idle()) static_cast<void>(digest());
        return is_quiet;
    }

    /// A proxy may send the group after a Sync to another server.
    [[nodiscard]] bool must_settle() const noexcept {
        return wire_.is_awaited() || owes_baseline_ || owes_rollback_ || reset_ == Reset::failed ||
               (reset_ != Reset::none && needs_care()) || (is_proxied_ && !wire_.is_idle());
    }

    /// Queues what is owed and the statement. True if that had been prepared before.
    bool queue(const Request& request) {
        statements_.follow_migrations();
        const bool is_first = !is_in_transaction();
        const bool follows_reset = reset_ != Reset::none;
        // A reset in an earlier group guards nothing, and another is quicker than its answer.
        if (follows_reset && !wire_.is_open()) queue_reset();
        is_dirty_ = true;

        // Behind a proxy, the next statement may reach a session that has prepared nothing.
        const bool may_prepare = !is_proxied_ && statements_.takes(request.asked);
        std::string key;
        const std::string* known = nullptr;
        bool has_room = false;
        if (may_prepare) {
            key = (follows_reset ? first_dialect_ : dialect()) + request.values.signature() +
                  request.sql;
            known = statements_.find(key);
            has_room = known == nullptr && statements_.make_room(request.asked);
        }
        if (is_first && !follows_reset) queue_deallocations(true);
        if (is_first && rounds_doubles_ &&
            (std::exchange(may_have_lost_settings_, false) || is_proxied_)) {
            for (const char* sql : {"BEGIN", exact_doubles, "COMMIT"})
                wire_.queue(Part::other, sql);
        }
        if (owes_begin_) wire_.queue(Part::begin, "BEGIN");

        const char* const sql = request.sql.c_str();
        std::string name = has_room ? name_for(key) : std::string();
        if (known != nullptr) {
            wire_.queue_prepared(Part::statement, known->c_str(), request.values);
        } else if (has_room && !statements_.unwanted.contains(name)) {
            wire_.queue_prepare(Part::prepare, name.c_str(), sql, request.values);
            wire_.queue_prepared(Part::statement, name.c_str(), request.values);
            preparing_ = {request.asked, std::move(key), std::move(name)};
        } else {
            wire_.queue(Part::statement, sql, request.values);
        }
        return known != nullptr;
    }

    /// Only outside a transaction, which one that fails would abort. `apart` keeps such a failure
    /// from all else too.
    void queue_deallocations(bool apart) {
        for (const std::string& name : std::exchange(statements_.unwanted, {})) {
            wire_.queue(Part::other, ("DEALLOCATE " + name).c_str());
            if (apart) wire_.sync();
        }
    }

    /// The settings by which the server reads a statement's literals, once and for all.
    [[nodiscard]] std::string dialect() const {
        std::string text;
        for (const char* name : {"TimeZone", "DateStyle", "IntervalStyle", "client_encoding",
                                 "standard_conforming_strings"}) {
            const char* const value = PQparameterStatus(wire_.get(), name);
            text.append(value != nullptr ? value : "") += '\0';
        }
        return text;
    }

    /// Takes note of the answers, whether or not anyone still waits for them.
    [[nodiscard]] Answers digest() {
        Answers answers = wire_.take_answers();
        if (reset_ == Reset::sent) {
            answers[Part::reset] == Fate::done ? note_reset() : void(reset_ = Reset::failed);
        }
        if (answers[Part::begin] == Fate::done) owes_begin_ = false;
        if (auto prepared = std::exchange(preparing_, {})) {
            if (answers[Part::prepare] == Fate::done) {
                statements_.add(prepared->asked, std::move(prepared->key), prepared->name);
            } else if (answers[Part::prepare] == Fate::failed &&
                       answers.error->sqlstate() == "42P05") {
                // Its DEALLOCATE was cancelled. The statement was skipped, and may go again.
                statements_.unwanted.insert(prepared->name);
                answers[Part::prepare] = Fate::skipped;
            }
        }
        if (answers.rows) note_tag(answers.rows.get());
        return answers;
    }

    void note_tag(PGresult* result) {
        const std::string_view tag = PQcmdStatus(result);
        if (tag == "LISTEN" || tag == "DO" || tag == "CALL") is_listening_ = true;
        if (tag == "RESET" || tag == "DISCARD ALL") may_have_lost_settings_ = true;
        if (!may_redefine(tag, PQresultStatus(result) == PGRES_TUPLES_OK)) return;
        // The server does not notice that a new table now hides the one that a statement names.
        is_altered_ = true;
        tag == "DISCARD ALL" || tag == "DEALLOCATE ALL" ? statements_.clear()
                                                        : statements_.forget_all();
    }

    [[nodiscard]] Reply conclude(Request& request, Owned<PGresult> rows, bool is_commit) {
        if (!is_pooled_) baseline_.note_sent(request.sql, request.values);
        if (request.effect != nullptr) request.effect = "work";
        if (!is_commit || std::string_view(PQcmdStatus(rows.get())) != "ROLLBACK") return rows;
        request.effect = nullptr;
        return fail(Errors::with_state(
            "25P02", "the commit was turned into a rollback, since a statement had failed"));
    }

    /// Runs one of lend's own statements. The last borrower's `statement_timeout` may cut it short.
    Task<> insist(const char* sql) {
        for (int tries = 0; tries < most_tries; ++tries) {
            const Reply reply = co_await wire_.ask(sql);
            static_cast<void>(wire_.take_answers());
            if (reply) co_return;
        }
        wire_.sever();
    }

    [[nodiscard]] bool needs_care() const noexcept {
        return baseline_.has_objects() && (!baseline_.has_only_statements() || is_altered_ ||
                                           is_exposed || reset_ == Reset::failed);
    }

    void queue_reset() {
        if (reset_ == Reset::unsent && wire_.is_idle() && status() != PQTRANS_IDLE)
            wire_.queue(Part::other, "ROLLBACK");
        statements_.follow_migrations();
        const bool keeps_statements =
            !statements_.empty() && !is_altered_ && reset_ != Reset::failed;
        if (baseline_.has_objects() || keeps_statements) {
            queue_deallocations(false);
            baseline_.queue_gentle(wire_);
        } else {
            statements_.clear();
            baseline_.queue_wipe(wire_);
        }
        reset_ = Reset::sent;
        is_altered_ = false;
    }

    Task<> reset_now() {
        for (int tries = 0; reset_ != Reset::none && !wire_.is_lost(); ++tries) {
            if (tries == 2) co_return wire_.sever();
            if (reset_ == Reset::failed) {
                baseline_.distrust_own_statements();
                if (status() != PQTRANS_IDLE) co_await insist("ROLLBACK");
                co_await insist("RESET statement_timeout");
            }
            if (needs_care()) {
                reset_ = Reset::failed;  // until it has succeeded
                if (is_altered_) statements_.forget_all();
                const bool is_restored = co_await baseline_.reset_with_care(wire_, is_exposed);
                static_cast<void>(wire_.take_answers());
                if (is_restored) is_altered_ = false, note_reset();
            } else {
                queue_reset();
                co_await wire_.exchange();
                static_cast<void>(digest());
            }
        }
    }

    void note_reset() noexcept {
        reset_ = Reset::none;
        has_been_reset_ = true;
        is_listening_ = false;
        wire_.drop_notifications();
    }

    struct Preparing {
        Asked asked;
        std::string key;
        std::string name;
    };

    static constexpr int most_tries = 8;

    Wire wire_;
    const TimePoint opened_ = precise_now();
    ServerRole role_;
    bool is_proxied_ = false;
    bool rounds_doubles_ = false;  // unless it is told not to
    bool may_have_lost_settings_ = false;

    StatementCache statements_;
    std::optional<Preparing> preparing_;
    std::string first_dialect_;  // the baseline's

    Baseline baseline_;
    bool is_pooled_ = false;
    bool was_exposed_in_open_ = false;
    bool can_reset_ = true;
    bool has_been_reset_ = false;

    Reset reset_ = Reset::none;
    bool owes_baseline_ = false;
    bool owes_begin_ = false;
    bool owes_rollback_ = false;

    // What this borrower has done.
    bool is_dirty_ = false;      // anything at all
    bool is_altered_ = false;    // made, changed or dropped an object, for all that lend can tell
    bool is_listening_ = false;  // likewise
};

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
