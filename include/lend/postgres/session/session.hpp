#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <lend/postgres/connecting/cancel.hpp>
#include <lend/postgres/connecting/server_role.hpp>
#include <lend/postgres/session/courier.hpp>
#include <lend/postgres/session/first_words.hpp>
#include <lend/postgres/session/script.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// A session does not wait for its own commands. It notes that it owes a reset or a BEGIN, and sends
// that ahead of the next statement, in the same group. If it fails, the server skips the statement,
// so the session may `settle` its debts one by one and send the statement again. Nothing that the
// server may have begun to run is ever sent twice.

namespace lend::detail::pq {

/// What lend knows of the state of one session on the server. For one task at a time.
class Session {
public:
    Session(Owned<PGconn> connection, std::size_t statement_cache)
        : wire_(std::move(connection)), preparer_(wire_, statement_cache) {}

    [[nodiscard]] Wire& wire() noexcept { return wire_; }

    [[nodiscard]] const Calendar& calendar() const noexcept { return calendar_; }

    /// False if the connection is lost.
    Task<bool> start() { return courier_.start(); }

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

            const std::span round = trips.first(courier_.queue_round(trips));
            const bool needs_reset = round.back().is_pipelined && !round.back().leaves_nothing();
            auto to_repeat = round.begin();
            for (Trip& trip : round) {
                co_await wire_.exchange();
                if (auto outcome = courier_.judge(trip, courier_.digest())) {
                    answer(trip, std::move(*outcome));
                } else if (Trip& place = *to_repeat++; &place != &trip) {
                    place = std::move(trip);
                }
            }
            if (to_repeat != round.end()) std::move_backward(round.begin(), to_repeat, round.end());
            trips = trips.subspan(static_cast<std::size_t>(round.end() - to_repeat));

            if (needs_reset && !resetter_.end_lease()) wire_.sever();
        }
    }

    /// Readies it for a statement that goes alone.
    Task<pg::Result<void>> clear_the_way() {
        take_in();
        co_await settle(true);
        courier_.queue_release();
        co_await settle(true);
        co_await courier_.restore_doubles();
        if (wire_.is_lost()) co_return fail(wire_.loss());
        if (debts_.begin) co_return fail(*debts_.refusal_of_begin);
        resetter_.note_sent(false);
        co_return {};
    }

    /// Hears the end of a statement that has gone alone.
    Task<Answers> finish_alone(const Command& command) {
        co_await wire_.exchange();
        Answers answers = courier_.digest();
        if (!answers.error) resetter_.note_success(command.sql, command.values);
        co_return answers;
    }

    /// Runs the statements of a script. `effect` is as a trip's.
    Task<pg::Result<void>> execute(const Command& script, const char*& effect) {
        if (is_in_body_ && ends_transaction(script.sql)) {
            co_await spoil_transaction();
            co_return fail(Errors::with_state(
                "2D000", "a script that runs inside transaction() cannot commit or roll back"));
        }
        const bool stands_alone = !has_transaction();
        effect = "script";
        wire_.send_script(script.sql.c_str());
        Answers answers = co_await finish_alone(script);
        if (!answers.is_whole) co_return fail(Errors::unknown(effect, wire_.loss()));

        bool has_stored = stands_alone && (!answers.error || may_commit_inside(script.sql));
        for (std::size_t i = 0; i < answers.rows.size(); ++i)
            has_stored = has_stored || commits(PQcmdStatus(answers.rows[i].get()));
        effect = has_stored ? "work" : nullptr;
        if (!answers.error) co_return {};
        // The server has skipped the COMMIT of any transaction that the script began.
        if (stands_alone && wire_.status() != PQTRANS_IDLE) co_await wire_.insist("ROLLBACK");
        const auto character = number_in<std::size_t>(
            field_of(answers.error->native_handle(), PG_DIAG_STATEMENT_POSITION));
        if (!character) co_return fail(*answers.error);
        co_return fail(
            Errors::at("line " + std::to_string(line_of(script.sql, *character)), *answers.error));
    }

    /// Pays what it owes and hears the answers; a BEGIN only if `begins`. What cannot be paid costs
    /// the connection.
    Task<> settle(bool begins) {
        for (bool listens = !wire_.is_idle() || wire_.is_awaited(); listens;
             listens = wire_.is_awaited()) {
            co_await wire_.exchange();
            static_cast<void>(courier_.digest());
        }
        if (debts_.rollback && wire_.status() != PQTRANS_IDLE) co_await wire_.insist("ROLLBACK");
        debts_.rollback = false;
        if (debts_.rollback_to != 0) {
            // If this fails, so does the whole transaction.
            const std::string sql = "ROLLBACK TO " + savepoint_of(debts_.rollback_to);
            if (courier_.is_in_transaction()) static_cast<void>(co_await wire_.ask(sql.c_str()));
            debts_.rollback_to = 0;
        }
        co_await resetter_.settle(courier_.is_proxied());
        co_await calendar_.learn();
        for (int tries = 0; begins && debts_.begin && !debts_.refusal_of_begin; ++tries) {
            if (tries == Wire::most_tries) wire_.sever();
            const Reply begun = co_await wire_.ask(debts_.begin_sql.c_str());
            if (begun) debts_.begin = false;
            if (!begun && !was_cut_short(begun.error())) debts_.refusal_of_begin = begun.error();
        }
    }

    [[nodiscard]] bool is_settled() const {
        return wire_.is_idle() && !resetter_.is_due() && !debts_.begin && !must_settle();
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
            if (answered) static_cast<void>(courier_.digest());
            pause = answered ? first_pause : 2 * pause;
        }
    }

    /// For a statement that has failed without the server's doing, as one that has outrun a request
    /// to cancel. No COMMIT may then store it, or the rest without it.
    Task<> spoil_transaction() {
        if (debts_.rollback || debts_.begin || debts_.rollback_to != 0) co_await settle(true);
        while (wire_.status() == PQTRANS_INTRANS && !wire_.is_lost())
            static_cast<void>(
                co_await wire_.ask("SELECT 'a statement has failed in the client'::int"));
    }

    // Transactions.

    [[nodiscard]] bool has_transaction() const noexcept {
        return debts_.begin || (courier_.is_in_transaction() && !debts_.rollback);
    }

    void begin_transaction(std::string sql) noexcept {
        debts_.begin = true;
        debts_.begin_sql = std::move(sql);
        debts_.refusal_of_begin.reset();
        courier_.has_met_conflict = false;
        is_in_body_ = true;
    }

    void leave_body() noexcept { is_in_body_ = false; }

    /// Keeps what was done since a savepoint, or undoes it. It waits only to undo.
    Task<pg::Result<void>> end_savepoint(Level level, bool keeps) {
        if (!keeps) give_up_transaction(level);
        co_await settle(true);
        if (wire_.is_lost()) co_return fail(wire_.loss());
        if (wire_.status() != PQTRANS_INTRANS)
            co_return fail(Errors::with_state(
                "25P02", "the savepoint was rolled back, since a statement had failed"));
        debts_.release = outermost(debts_.release, level);
        co_return {};
    }

    [[nodiscard]] Level next_savepoint() noexcept { return ++savepoints_; }
    [[nodiscard]] bool has_met_conflict() const noexcept { return courier_.has_met_conflict; }

    /// True if the server has yet to hear of the transaction, which is then over.
    [[nodiscard]] bool withdraw_transaction() noexcept {
        return !debts_.refusal_of_begin && std::exchange(debts_.begin, false);
    }

    void give_up_transaction(Level level = 0) noexcept {
        if (level != 0) {
            debts_.rollback_to = outermost(debts_.rollback_to, level);
            debts_.release = outermost(debts_.release, level);
            return;
        }
        forget_transaction();
        debts_.rollback = courier_.is_in_transaction() || wire_.is_awaited();
    }

    [[nodiscard]] const Debts& debts() const noexcept { return debts_; }

    // Leases.

    void enter_pool() noexcept {
        if (resetter_.enter_pool()) role_.accept_present();
    }

    /// False if the session cannot be reset.
    [[nodiscard]] bool end_lease() noexcept {
        forget_transaction();
        return resetter_.end_lease() && !wire_.is_lost();
    }

    [[nodiscard]] bool owes_reset() const noexcept { return resetter_.is_due(); }

    /// Whether the next borrower may have the connection before its reset has been answered. A
    /// session that has turned read-only may be so by its borrower's doing, which the reset shows.
    [[nodiscard]] bool can_defer_reset() const noexcept {
        return !debts_.rollback && (!resetter_.is_due() || (resetter_.is_likely_to_succeed() &&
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
        if (!leaves_open || courier_.is_proxied()) wire_.sync();
        wire_.flush();
    }

    /// All that `pg::Reset::transaction` does. False if that has failed.
    Task<bool> roll_back_and_unlisten() {
        give_up_transaction();
        if (debts_.rollback) co_await settle(false);
        co_await resetter_.unlisten();
        co_return !wire_.is_lost();
    }

    /// Whether that would do nothing.
    [[nodiscard]] bool has_nothing_to_undo() noexcept {
        resetter_.note_notifications();
        return wire_.is_idle() && !wire_.is_awaited() && wire_.status() == PQTRANS_IDLE &&
               !resetter_.is_due() && !resetter_.may_listen() && !debts_.begin &&
               !debts_.rollback && debts_.rollback_to == 0;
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
    void forget_transaction() noexcept {
        debts_.begin = is_in_body_ = false;
        debts_.rollback_to = debts_.release = 0;
    }

    bool take_in() {
        const bool is_quiet = wire_.take_in();
        if (resetter_.is_sent() && wire_.is_idle()) static_cast<void>(courier_.digest());
        return is_quiet;
    }

    /// A proxy may send the group after a Sync to another server.
    [[nodiscard]] bool must_settle() const {
        return wire_.is_awaited() || debts_.rollback || debts_.rollback_to != 0 ||
               resetter_.must_settle() || calendar_.is_unknown() ||
               (courier_.is_proxied() && !wire_.is_idle());
    }

    Wire wire_;
    Preparer preparer_;
    Resetter resetter_{wire_, preparer_};
    Calendar calendar_{wire_};
    Debts debts_;
    Courier courier_{wire_, preparer_, resetter_, calendar_, debts_};
    Level savepoints_ = 0;
    bool is_in_body_ = false;  // of a transaction that lend has begun, and will end
    ServerRole role_{wire_.get()};
    const TimePoint opened_ = precise_now();
};

}  // namespace lend::detail::pq
