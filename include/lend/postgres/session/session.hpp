#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <lend/postgres/connecting/cancel.hpp>
#include <lend/postgres/connecting/server_role.hpp>
#include <lend/postgres/session/first_words.hpp>
#include <lend/postgres/session/preparer.hpp>
#include <lend/postgres/session/request.hpp>
#include <lend/postgres/session/resetter.hpp>
#include <lend/postgres/session/wire.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// A session does not wait for its own commands. It notes that it owes a reset or a BEGIN, and sends
// that ahead of the next statement, in the same group. If it fails, the server skips the statement,
// so the session may `settle` its debts one by one and send the statement again. Nothing that the
// server may have begun to run is ever sent twice.
//
// A pipeline's requests go out in rounds. Each has a Sync of its own, which makes it a transaction
// of its own, and is not done until that has been answered.

namespace lend::detail::pq {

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

    /// Calls `answer` once for each trip, as soon as its outcome is known. It moves them about.
    template <std::invocable<Trip&, pg::Result<Results>> Answer>
    Task<> run(std::span<Trip> trips, Answer answer) {
        while (!trips.empty()) {
            // A hang-up that is seen before a request leaves casts no doubt on it.
            take_in();
            if (must_settle()) co_await settle(false);
            if (wire_.is_lost()) {
                for (Trip& trip : trips) answer(trip, fail(wire_.loss()));
                co_return;
            }

            const std::span round = trips.first(queue_round(trips));
            const bool owes_reset = round.back().is_shared && !round.back().leaves_nothing();
            auto to_repeat = round.begin();
            for (Trip& trip : round) {
                co_await wire_.exchange();
                if (auto outcome = judge(trip, digest())) {
                    answer(trip, std::move(*outcome));
                } else if (Trip& place = *to_repeat++; &place != &trip) {
                    place = std::move(trip);
                }
            }
            if (to_repeat != round.end()) std::move_backward(round.begin(), to_repeat, round.end());
            trips = trips.subspan(static_cast<std::size_t>(round.end() - to_repeat));

            if (owes_reset && !resetter_.end_lease()) wire_.sever();
            if (owes_reset) co_await settle(false);
        }
    }

    /// Pays what it owes and hears the answers; a BEGIN only if `begins`. What cannot be paid costs
    /// the connection.
    Task<> settle(bool begins) {
        for (bool listens = !wire_.is_idle() || wire_.is_awaited(); listens;
             listens = wire_.is_awaited()) {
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

    /// A request to cancel stops one statement, and none if it overtakes that, so it is repeated.
    Task<> stop() {
        constexpr std::chrono::milliseconds first_pause(20);
        take_in();
        for (auto pause = first_pause;
             wire_.is_awaited() || !(wire_.is_idle() || wire_.is_lost());) {
            if (wire_.awaits_server()) co_await cancel(wire_.get(), opened_);
            const Result<void> answered = co_await wire_.exchange().within(pause);
            if (answered) static_cast<void>(digest());
            pause = answered ? first_pause : 2 * pause;
        }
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
    /// libpq moves all that it has not sent after each write.
    static constexpr std::size_t longest_round = std::size_t{1} << 20;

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

    /// Queues the first of `trips`, and those that may follow it unanswered. Gives their number.
    [[nodiscard]] std::size_t queue_round(std::span<Trip> trips) {
        // A reset guards only its own group. A proxy may give the server away after any Sync.
        const bool goes_alone = resetter_.is_guard() || is_proxied_;
        preparer_.begin_round(resetter_.is_due());
        std::size_t bytes = 0;
        for (std::size_t count = 1;; ++count) {
            Trip& trip = trips[count - 1];
            queue(trip, count == 1);
            for (const Command& command : trip.request)
                bytes += command.sql.size() + command.values.bytes();
            if (count == trips.size() || goes_alone || !trip.leaves_nothing() ||
                bytes > longest_round)
                return count;
            wire_.end_request();
        }
    }

    /// What the session owes goes ahead of the trip that `leads` its round.
    void queue(Trip& trip, bool leads) {
        const Request request = trip.request;
        trip.is_first = !is_in_transaction();
        trip.opens_transaction = owes_begin_;
        trip.is_commit = !trip.stands_alone() && request.size() == 1 && commits(request[0].sql);
        // What comes before one Sync is one transaction only if it all reads or writes rows.
        trip.has_block =
            trip.stands_alone() && request.size() > 1 && reach_of(request) > Reach::rows;
        if (trip.is_commit || (trip.stands_alone() && request.size() > 1)) {
            trip.effect = "commit";
        } else if (trip.stands_alone() && may_store(request[0].sql)) {
            trip.effect = "statement";
        }

        const bool follows_reset = resetter_.is_due();
        // A reset in an earlier group guards nothing, and another is quicker than its answer.
        if (leads && follows_reset && !wire_.is_open()) resetter_.queue();
        resetter_.note_sent(trip.leaves_nothing());
        trip.was_prepared = 0;
        // Behind a proxy, the next statement may reach a session that has prepared nothing.
        for (bool goes_as_text = is_proxied_; const Command& command : request) {
            const auto index = static_cast<std::size_t>(&command - request.data());
            const Preparer::Way way = goes_as_text ? Preparer::Way() : preparer_.choose(command);
            if (index == 0 && leads) queue_debts(trip.is_first, follows_reset);
            if (index == 0 && trip.has_block) wire_.queue(Part::other, "BEGIN");
            if (preparer_.queue(way, command)) trip.was_prepared |= Trip::bit_of(index);
            // It may change what the names of the rest mean.
            goes_as_text = goes_as_text || command.reach >= Reach::session;
        }
        if (!trip.has_block) return;
        // In a group of its own it is never skipped, and rolls back what has failed.
        wire_.sync();
        wire_.queue(Part::commit, "COMMIT");
    }

    void queue_debts(bool is_first, bool follows_reset) {
        if (is_first && !follows_reset) preparer_.queue_deallocations(true);
        if (is_first && rounds_doubles_ &&
            (std::exchange(may_have_lost_settings_, false) || is_proxied_)) {
            for (const char* sql : {"BEGIN", exact_doubles, "COMMIT"})
                wire_.queue(Part::other, sql);
        }
        if (owes_begin_) wire_.queue(Part::begin, "BEGIN");
    }

    /// Nothing if the server has not begun to run it, and it is to go again.
    [[nodiscard]] std::optional<pg::Result<Results>> judge(Trip& trip, Answers answers) {
        const Request request = trip.request;
        Fate fate = answers[Part::statement];
        if (trip.has_block && answers[Part::commit] != Fate::done) {
            owes_rollback_ = true;
            if (fate == Fate::done) fate = answers[Part::commit];
        }
        if (fate == Fate::unanswered || (fate == Fate::done && !answers.is_whole)) {
            if (trip.effect == nullptr) return fail(wire_.loss());
            return fail(Errors::unknown(trip.effect, wire_.loss()));
        }
        // The same refusal of a fresh statement was the fault of its values.
        if (trip.outdated &&
            (fate == Fate::done || answers.error->message() != trip.outdated->message()))
            StatementCache::announce_migration();
        if (fate == Fate::done) return conclude(trip, std::move(answers.rows));

        pg::Error& error = *answers.error;
        const std::size_t done = answers.rows.size();  // all of them, if the commit has failed
        const bool was_prepared = done < request.size() && (trip.was_prepared & Trip::bit_of(done));
        // A reset that has failed in an earlier group has left its own transaction open.
        const bool is_blocked = trip.is_shared && meets_failed_transaction(error);
        const bool has_begun =
            fate == Fate::failed && !is_blocked && !(was_prepared && never_began(error));
        const bool may_have_committed = has_begun && trip.stands_alone() && request.size() == 1 &&
                                        may_commit_inside(request[0].sql);
        trip.effect = may_have_committed ? "work" : nullptr;
        if (has_begun && was_prepared && is_misfit(error)) preparer_.forget(request[done]);
        if (has_begun || (answers[Part::prepare] == Fate::failed && !is_blocked))
            return fail(error);

        if (fate == Fate::skipped || is_blocked) {
            owes_rollback_ = owes_rollback_ || is_blocked;
            if (done > 0) return fail(error);
            if (++trip.skips < Wire::most_tries) return std::nullopt;
            wire_.sever();
            return fail(Errors::lost("could not ready the session: " + error.message()));
        }
        // It is outdated. The refusal has aborted its transaction, which can only begin anew.
        preparer_.cache.forget_all();
        if (!trip.is_first || done > 0 || trip.outdated) {
            StatementCache::announce_migration();
            return fail(error);
        }
        trip.outdated = std::move(error);
        if (trip.opens_transaction) owes_rollback_ = owes_begin_ = true;
        return std::nullopt;
    }

    [[nodiscard]] static bool meets_failed_transaction(const pg::Error& error) noexcept {
        return error.sqlstate() == "25P02" &&
               field_of(error.native_handle(), PG_DIAG_CONTEXT).empty();
    }

    /// Takes note of the answers, whether or not anyone still waits for them.
    [[nodiscard]] Answers digest() {
        Answers answers = wire_.take_answers();
        resetter_.digest(answers);
        preparer_.digest(answers);
        if (answers[Part::begin] == Fate::done) owes_begin_ = false;
        for (std::size_t i = 0; i < answers.rows.size(); ++i) {
            const std::string_view tag = PQcmdStatus(answers.rows[i].get());
            if (tag == "RESET" || tag == "DISCARD ALL") may_have_lost_settings_ = true;
        }
        return answers;
    }

    [[nodiscard]] pg::Result<Results> conclude(Trip& trip, Results rows) {
        for (const Command& command : trip.request)
            resetter_.note_success(command.sql, command.values);
        if (trip.effect != nullptr) trip.effect = "work";
        if (!trip.is_commit || std::string_view(PQcmdStatus(rows[0].get())) != "ROLLBACK")
            return rows;
        trip.effect = nullptr;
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
