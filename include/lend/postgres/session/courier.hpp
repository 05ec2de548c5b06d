#pragma once

#include <algorithm>
#include <cstddef>
#include <lend/postgres/session/calendar.hpp>
#include <lend/postgres/session/debts.hpp>
#include <lend/postgres/session/request.hpp>
#include <lend/postgres/session/resetter.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// A pipeline's requests go out in rounds. Each has a Sync of its own, which makes it a transaction
// of its own, and is not done until that has been answered.

namespace lend::detail::pq {

/// Sends requests behind what their session owes, and says what the answers mean.
class Courier {
public:
    Courier(Wire& wire, Preparer& preparer, Resetter& resetter, const Calendar& calendar,
            Debts& debts) noexcept
        : wire_(wire),
          preparer_(preparer),
          resetter_(resetter),
          calendar_(calendar),
          debts_(debts) {}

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

    [[nodiscard]] bool is_proxied() const noexcept { return is_proxied_; }

    /// As the next statement will find it.
    [[nodiscard]] bool is_in_transaction() const noexcept {
        const PGTransactionStatusType status = wire_.status();
        return !resetter_.is_due() && (status == PQTRANS_INTRANS || status == PQTRANS_INERROR);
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

    /// Takes note of the answers, whether or not anyone still waits for them.
    [[nodiscard]] Answers digest() {
        Answers answers = wire_.take_answers();
        resetter_.digest(answers);
        preparer_.digest(answers);
        if (answers[Part::begin] == Fate::done) debts_.begin = false;
        if (answers.error && is_conflict(*answers.error)) has_met_conflict = true;
        for (std::size_t i = 0; i < answers.rows.size(); ++i) {
            const std::string_view tag = PQcmdStatus(answers.rows[i].get());
            if (tag == "RESET" || tag == "DISCARD ALL") may_have_lost_settings_ = true;
        }
        return answers;
    }

    /// Nothing if the server has not begun to run it, and it is to go again.
    [[nodiscard]] std::optional<pg::Result<Results>> judge(Trip& trip, Answers&& answers) {
        const Request request = trip.request;
        Fate fate = answers[Part::statement];
        if (trip.has_block && answers[Part::commit] != Fate::done) {
            debts_.rollback = true;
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
        const bool is_blocked = trip.is_pipelined && meets_failed_transaction(error);
        const bool has_begun =
            fate == Fate::failed && !is_blocked && !(was_prepared && never_began(error));
        const bool may_have_committed = has_begun && trip.stands_alone() && request.size() == 1 &&
                                        may_commit_inside(request[0].sql);
        trip.effect = may_have_committed ? "work" : nullptr;
        if (has_begun && was_prepared && is_misfit(error)) preparer_.forget(request[done]);
        if (has_begun || (answers[Part::prepare] == Fate::failed && !is_blocked))
            return fail(error);

        if (answers[Part::begin] == Fate::failed && !was_cut_short(error))
            return fail(debts_.refusal_of_begin.emplace(error));
        if (fate == Fate::skipped || is_blocked) {
            debts_.rollback = debts_.rollback || is_blocked;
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
        if (trip.opens_transaction) debts_.rollback = debts_.begin = true;
        return std::nullopt;
    }

    /// In a transaction that has failed or ended, there is nothing to release.
    void queue_release() {
        const Level level = std::exchange(debts_.release, 0);
        if (level != 0 && is_in_transaction() && wire_.status() == PQTRANS_INTRANS)
            wire_.queue(Part::other, ("RELEASE " + savepoint_of(level)).c_str());
    }

    /// For what is sent outside a round, and may come after a RESET.
    Task<> restore_doubles() {
        if (loses_digits()) co_await wire_.insist(exact_doubles);
    }

    /// Whether a statement has failed for the sake of another transaction, since this was cleared.
    bool has_met_conflict = false;

private:
    static constexpr const char* exact_doubles = "SET extra_float_digits = 3";
    /// libpq moves all that it has not sent after each write.
    static constexpr std::size_t longest_round = std::size_t{1} << 20;

    /// What the session owes goes ahead of the trip that `leads` its round.
    void queue(Trip& trip, bool leads) {
        const Request request = trip.request;
        trip.is_first = !is_in_transaction();
        trip.opens_transaction = debts_.begin;
        trip.is_commit = !trip.stands_alone() && request.size() == 1 && commits(request[0].sql);
        // What comes before one Sync is one transaction only if it all reads or writes rows.
        trip.has_block =
            trip.stands_alone() && request.size() > 1 && reach_of(request) > Reach::sequences;
        if (trip.is_commit || (trip.stands_alone() && request.size() > 1)) {
            trip.effect = "commit";
        } else if (trip.stands_alone() && may_store(request[0].sql)) {
            trip.effect = "statement";
        }

        const bool follows_reset = resetter_.is_due();
        // A reset in an earlier group guards nothing, and another is quicker than its answer.
        if (leads && follows_reset && !wire_.is_open()) resetter_.queue();
        if (trip.is_pipelined && !(leads && follows_reset) &&
            std::ranges::find(request, Reach::sequences, &Command::reach) != request.end()) {
            wire_.queue(Part::other, "DISCARD SEQUENCES");
            wire_.sync();
        }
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
        if (is_first && loses_digits()) {
            for (const char* sql : {"BEGIN", exact_doubles, "COMMIT"})
                wire_.queue(Part::other, sql);
        }
        if (debts_.begin) wire_.queue(Part::begin, debts_.begin_sql.c_str());
        queue_release();
    }

    [[nodiscard]] bool loses_digits() noexcept {
        return rounds_doubles_ && (std::exchange(may_have_lost_settings_, false) || is_proxied_);
    }

    [[nodiscard]] static bool meets_failed_transaction(const pg::Error& error) noexcept {
        return error.sqlstate() == "25P02" &&
               field_of(error.native_handle(), PG_DIAG_CONTEXT).empty();
    }

    [[nodiscard]] pg::Result<Results> conclude(Trip& trip, Results&& rows) {
        for (const Command& command : trip.request)
            resetter_.note_success(command.sql, command.values);
        rows.dates = calendar_.style();
        if (trip.effect != nullptr) trip.effect = "work";
        if (!trip.is_commit || std::string_view(PQcmdStatus(rows[0].get())) != "ROLLBACK")
            return std::move(rows);
        trip.effect = nullptr;
        return fail(Errors::with_state(
            "25P02", "the commit was turned into a rollback, since a statement had failed"));
    }

    Wire& wire_;
    Preparer& preparer_;
    Resetter& resetter_;
    const Calendar& calendar_;
    Debts& debts_;
    bool is_proxied_ = false;
    bool rounds_doubles_ = false;  // unless it is told not to
    bool may_have_lost_settings_ = false;
};

}  // namespace lend::detail::pq
