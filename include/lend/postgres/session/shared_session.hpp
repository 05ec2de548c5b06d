#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <lend/pool/batch.hpp>
#include <lend/postgres/session/session.hpp>
#include <lend/postgres/session/shown.hpp>
#include <lend/scheduler/home/errand.hpp>
#include <lend/scheduler/run.hpp>
#include <lend/task/chain/effect.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// Three parties take turns with a session, perhaps on three threads:
//
// - A task of its user's, or a hook, for as long as it holds a `Turn`.
// - The stopper, to which a task that is unwound leaves its turn. It runs in the background, has
//   the server cancel the statement, and reads the answer. The next task waits for it.
// - The errand that sends a reset which no borrower has come to take along. It never waits with the
//   session, so it only holds the mutex.

namespace lend::detail::pq {

class SharedSession {
public:
    using Self = std::shared_ptr<SharedSession>;

    SharedSession(Owned<PGconn> connection, std::size_t statement_cache)
        : session_(std::move(connection), statement_cache) {}

    /// Before anyone else has it.
    [[nodiscard]] Session& unshared() noexcept { return session_; }

    /// Runs a query or a batch. `Show` makes the caller's value of its results.
    template <class Show, std::convertible_to<Request> Commands>
    static Task<pg::Result<std::invoke_result_t<Show, Results>>> run(Self self, Commands commands) {
        Chain* const chain = co_await ThisChain();
        Turn turn(self);
        if (turn.must_wait()) co_await turn.wait();
        if (!turn) co_return fail(turn.refusal());
        if (const auto error = refusal_of(commands, Reach::connection)) {
            co_await self->session_.spoil_transaction();
            co_return fail(*error);
        }
        Trip trip{commands};
        const OnExit noting([&] { self->note_effect(*chain, trip.effect); });

        pg::Result<Results> outcome;
        const auto keep = [&outcome](Trip&, pg::Result<Results>&& its) {
            outcome = std::move(its);
        };
        if (!commands.empty()) co_await self->session_.run(std::span(&trip, 1), keep);
        if (outcome) co_return std::move(outcome).transform(Show());
        co_return fail(self->for_whole_work(std::move(outcome).error()));
    }

    /// Runs the requests of a pipeline. It fails only if the connection is lost.
    static Task<pg::Result<void>> run_pipelined(
        Self self, Batch<std::vector<Command>, Results, pg::Error>& batch) {
        Turn turn(self);
        if (turn.must_wait()) co_await turn.wait();
        if (!turn) co_return fail(turn.refusal());
        std::vector<Trip> trips;
        trips.reserve(batch.size());
        for (std::size_t i = 0; i < batch.size(); ++i)
            batch[i].empty() ? batch.answer(i, Results()) : trips.push_back({batch[i], i, true});
        const auto answer = [&batch](Trip& trip, pg::Result<Results>&& outcome) {
            batch.answer(trip.number, std::move(outcome));
        };
        co_await self->session_.run(trips, answer);
        const Wire& wire = self->session_.wire();
        if (wire.is_lost()) co_return fail(wire.loss());
        co_return {};
    }

    /// Has `run(session, effect)` send a command that goes alone, and give a `pg::Result`.
    template <class Run>
    static auto run_alone(Self self, const Command& command, Run run)
        -> std::invoke_result_t<Run, Session&, const char*&> {
        Chain* const chain = co_await ThisChain();
        Turn turn(self);
        if (turn.must_wait()) co_await turn.wait();
        if (!turn) co_return fail(turn.refusal());
        if (const auto error = refusal_of({&command, 1}, Reach::protocol)) {
            co_await self->session_.spoil_transaction();
            co_return fail(*error);
        }
        const pg::Result<void> ready = co_await self->session_.clear_the_way();
        if (!ready) co_return fail(self->for_whole_work(ready.error()));
        const char* effect = nullptr;
        const OnExit noting([&] { self->note_effect(*chain, effect); });
        auto outcome = co_await run(self->session_, effect);
        if (!outcome) co_return fail(self->for_whole_work(std::move(outcome).error()));
        co_return outcome;
    }

    /// `sql` is a BEGIN. It waits for the server only if its user may go round lend. Inside a
    /// transaction it begins nothing, and gives a number for a savepoint.
    static Task<pg::Result<Level>> begin_transaction(Self self, std::string sql) {
        Turn turn(self);
        if (turn.must_wait()) co_await turn.wait();
        if (!turn) co_return fail(turn.refusal());
        Session& session = self->session_;
        if (session.has_transaction()) {
            // Once it has a number, its SAVEPOINT must go out with no wait.
            co_await session.settle(false);
            co_return session.next_savepoint();
        }
        session.begin_transaction(std::move(sql));
        turn.owns_transaction = true;
        if (session.wire().is_exposed) co_await session.settle(true);
        if (session.wire().is_lost()) co_return fail(self->for_whole_work(session.wire().loss()));
        if (const auto& refusal = session.debts().refusal_of_begin) co_return fail(*refusal);
        turn.owns_transaction = false;
        co_return Level();
    }

    static Task<pg::Result<void>> end_transaction(Self self, Level level, bool keeps) {
        {
            Turn turn(self);
            if (turn.must_wait()) co_await turn.wait();
            if (!turn) co_return fail(turn.refusal());
            Session& session = self->session_;
            if (level == 0) {
                self->has_met_conflict_ = session.has_met_conflict();
                session.leave_body();
            }
            if (!session.wire().is_lost()) {
                if (level == 0 && session.withdraw_transaction()) co_return {};
                if (!session.has_transaction())
                    co_return fail(
                        Errors::with_state("25P01", "the body has ended the transaction itself"));
            }
            if (level != 0) {
                pg::Result<void> ended = co_await session.end_savepoint(level, keeps);
                if (ended) co_return ended;
                co_return fail(self->for_whole_work(std::move(ended).error()));
            }
        }
        std::vector<Command> commands;
        commands.push_back({keeps ? "COMMIT" : "ROLLBACK"});
        co_return co_await run<AsNothing>(self, std::move(commands));
    }

    /// Whether a statement of the last transaction to end had failed for the sake of another.
    [[nodiscard]] bool has_met_conflict() const noexcept { return has_met_conflict_; }

    /// For a transaction that is unwound, which leaves no time for a round trip. The innermost is
    /// unwound first.
    static void give_up_transaction(const Self& self, Level level) noexcept {
        self->given_up_ = level;
        const Turn turn(self);
    }

    // The hooks of a pool.

    [[nodiscard]] bool is_clean() {
        const std::lock_guard guard(mutex_);
        return holder_ == Holder::nobody && session_.is_clean();
    }

    static Task<bool> ping(Self self) {
        const Turn turn(self);
        if (!turn) co_return false;
        co_return co_await self->session_.ping();
    }

    /// Undoes what a borrower has left behind, or with `whole`, sees to it that this comes before
    /// anything of the next one's. False if that cannot be done.
    static Task<bool> reset(Self self, bool whole) {
        std::uint64_t lease = 0;
        {
            Turn turn(self);
            if (turn.must_wait()) {
                self->has_outwaited_hook_ = true;
                co_await turn.wait();
                self->has_outwaited_hook_ = false;
            }
            if (!turn) co_return false;
            Session& session = self->session_;
            if (!whole && !session.owes_reset())
                co_return co_await session.roll_back_and_unlisten();
            if (!session.end_lease()) co_return false;
            if (!session.can_defer_reset()) co_await session.settle(false);
            if (!session.has_loose_end()) co_return !session.wire().is_lost();
            lease = ++self->leases_;
        }
        Errand<Task<>>::start(*this_threads_loop(), send_reset(LooseEnd(self, lease)));
        co_return true;
    }

    /// The same in the usual case, which needs no wait; false in any other. It spares the lease a
    /// trip to the pool's home, which may be on another thread.
    [[nodiscard]] static bool reset_at_once(const Self& self, bool whole, Loop* loop) noexcept try {
        if (!self || (whole && loop == nullptr)) return false;
        std::uint64_t lease = 0;
        {
            const std::lock_guard guard(self->mutex_);
            if (self->holder_ != Holder::nobody) return false;
            self->pass_on_news();
            Session& session = self->session_;
            if (!whole) return session.has_nothing_to_undo();
            if (!session.end_lease() || !session.can_defer_reset()) return false;
            if (!session.has_loose_end()) return true;
            lease = ++self->leases_;
        }
        Errand<Task<>>::start(*loop, send_reset(LooseEnd(self, lease)));
        return true;
    } catch (...) {
        return false;
    }

    /// The server is to see a statement end before another connection takes the place of its own.
    static Task<> await_stopper(Self self) {
        if (self && !self->has_outwaited_hook_ && self->is_stopping())
            co_await until_raised(self->stopped_);
    }

    // For `with`.

    void begin_work() noexcept {
        work_effect_.store(nullptr, std::memory_order_release);
        has_begun_flow_.store(false, std::memory_order_release);
        is_in_work_.store(true, std::memory_order_release);
    }

    void note_flow() noexcept { has_begun_flow_ = true; }
    [[nodiscard]] bool has_begun_flow() const noexcept { return has_begun_flow_; }

    [[nodiscard]] const char* end_work() noexcept {
        is_in_work_.store(false, std::memory_order_release);
        return work_effect_;
    }

    void enter_pool() noexcept { is_entering_pool_ = true; }

    /// libpq's object, with nothing owed and no answer unread. From now on lend defers nothing, so
    /// this blocks at most once, or for a stopper. If the server is too slow for that, libpq is
    /// still in pipeline mode, in which it refuses to run a statement and wait.
    [[nodiscard]] static PGconn* expose(const Self& self) noexcept {
        try {
            // This thread may be running a loop, and so can run no other.
            if (!self->expose_at_once())
                start_thread("lend-postgres", [&self] { settle(self); }).join();
        } catch (...) {  // NOLINT(bugprone-empty-catch): as if the server were too slow
        }
        return self->session_.wire().get();
    }

private:
    enum class Holder : unsigned char { nobody, task, stopper };

    static constexpr Level none = ~Level();

    /// How long a server may take to stop a statement.
    static constexpr std::chrono::seconds patience{5};

    /// A task's sole use of the session, if it could get that.
    class Turn : Pinned {
    public:
        explicit Turn(const Self& self) noexcept : self_(self) { try_take(); }

        ~Turn() {
            if (!*this) return;
            if (owns_transaction) self_->session_.give_up_transaction();
            end_turn(self_, may_leave_unanswered);
        }

        explicit operator bool() const noexcept { return self_ && found_ == Holder::nobody; }
        [[nodiscard]] bool must_wait() const noexcept { return found_ == Holder::stopper; }

        Task<> wait() {
            for (; must_wait(); try_take()) co_await until_raised(self_->stopped_);
        }

        [[nodiscard]] pg::Error refusal() const {
            return pg::Error(self_ ? "the connection is busy with another query"
                                   : "the connection was moved from");
        }

        bool owns_transaction = false;      // so that one is given up if the turn ends now
        bool may_leave_unanswered = false;  // what it has sent is for the next task to hear

    private:
        void try_take() noexcept {
            if (!self_) return;
            const std::lock_guard guard(self_->mutex_);
            found_ = self_->holder_;
            if (found_ != Holder::nobody) return;
            self_->holder_ = Holder::task;
            self_->pass_on_news();
        }

        const Self& self_;
        Holder found_ = Holder::nobody;
    };

    /// The stopper's turn. If it ends too soon, nobody knows what the server is running.
    class StoppersTurn {
    public:
        explicit StoppersTurn(Self its_self) noexcept : self(std::move(its_self)) {}
        StoppersTurn(StoppersTurn&&) noexcept = default;

        ~StoppersTurn() {
            if (!self) return;
            if (!is_done) self->session_.wire().sever();
            const std::lock_guard guard(self->mutex_);
            self->holder_ = Holder::nobody;
            self->stopped_.raise();
        }

        Self self;
        bool is_done = false;
    };

    /// The reset after one lease. However its errand ends, all of it has then gone out.
    class LooseEnd {
    public:
        LooseEnd(const Self& self, std::uint64_t lease) noexcept : self_(self), lease_(lease) {}
        LooseEnd(LooseEnd&&) noexcept = default;
        ~LooseEnd() { send(false); }

        /// False if nothing is left to send.
        bool send(bool leaves_open) noexcept {
            const Self self = self_.lock();
            if (!self) return false;
            const std::lock_guard guard(self->mutex_);
            Session& session = self->session_;
            if (self->holder_ != Holder::nobody || self->leases_ != lease_) return false;
            try {
                if (session.has_loose_end()) session.send_reset(leaves_open);
            } catch (...) {
                session.wire().sever();
            }
            return session.has_loose_end();
        }

    private:
        std::weak_ptr<SharedSession> self_;
        std::uint64_t lease_;
    };

    static void settle(const Self& self) noexcept try {
        const auto in_turn = [&self]() -> Task<> {
            Turn turn(self);
            turn.may_leave_unanswered = true;
            if (turn.must_wait()) co_await turn.wait();
            if (turn) co_await self->session_.settle(true);
        };
        static_cast<void>(lend::run(in_turn().within(std::chrono::seconds(2))));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the next statement settles it
    }

    /// A waiter on this loop gets one turn to take the reset along, which saves a write. Whoever
    /// comes within 10 ms saves at least the reset's round trip. Then `~LooseEnd` sends the rest.
    static Task<> send_reset(LooseEnd end) {
        this_threads_loop()->gives_way = true;  // the borrower may be on another loop of the host's
        co_await yield();
        if (end.send(true)) co_await sleep(std::chrono::milliseconds(10));
    }

    static void end_turn(const Self& self, bool may_leave_unanswered) noexcept {
        self->pass_on_news();
        Wire& wire = self->session_.wire();
        // A statement that the server has not had whole never runs, unless the rest is sent.
        if (wire.has_unsynced_statement() || (wire.is_awaited() && wire.is_half_sent()))
            wire.sever();
        const bool needs_stopper = !wire.is_lost() && !may_leave_unanswered &&
                                   (wire.is_awaited() || self->session_.debts().rollback);
        {
            const std::lock_guard guard(self->mutex_);
            self->holder_ = needs_stopper ? Holder::stopper : Holder::nobody;
            if (!needs_stopper) return;
            self->stopped_.lower();
        }
        try {
            finish_in_background(stop(StoppersTurn(self)), patience);
        } catch (...) {  // NOLINT(bugprone-empty-catch): the turn has hung up as it ended
        }
    }

    static Task<> stop(StoppersTurn turn) {
        Session& session = turn.self->session_;
        co_await session.stop();
        turn.self->pass_on_news();
        // A savepoint that is given up takes the statement with it.
        if (session.debts().rollback_to == 0) co_await session.spoil_transaction();
        turn.is_done = true;
    }

    /// Tells the session what was said while someone else had it. For whoever has it now.
    void pass_on_news() noexcept {
        // There seldom is any, and to look costs far less than to exchange.
        if (given_up_ != none) session_.give_up_transaction(given_up_.exchange(none));
        if (is_entering_pool_ && is_entering_pool_.exchange(false)) session_.enter_pool();
    }

    void note_effect(Chain& chain, const char* effect) noexcept {
        chain.note_effect(effect);
        if (effect != nullptr) work_effect_.store(effect, std::memory_order_release);
    }

    /// To the caller of `with`, a lost connection means that all of the work may run again. It
    /// amends a `pg::Error` itself, but cannot reach one inside an error of its user's.
    [[nodiscard]] pg::Error for_whole_work(pg::Error error) const {
        const bool has_stored = is_in_work_ && work_effect_ != nullptr;
        return error.is_connection_lost() && has_stored ? Errors::unknown("work", std::move(error))
                                                        : error;
    }

    [[nodiscard]] bool is_stopping() noexcept {
        const std::lock_guard guard(mutex_);
        return holder_ == Holder::stopper;
    }

    /// False if the session must settle first.
    [[nodiscard]] bool expose_at_once() {
        const std::lock_guard guard(mutex_);
        if (holder_ == Holder::nobody) pass_on_news();
        session_.wire().is_exposed = true;
        // The stopper's own thread cannot wait for it, but nor can the two run at once.
        if (holder_ != Holder::nobody) return holder_ == Holder::task || on_shared_thread();
        return session_.is_settled() || session_.wire().is_lost();
    }

    Session session_;
    Signal stopped_;
    std::atomic<const char*> work_effect_{nullptr};
    std::atomic<bool> is_in_work_{false};
    std::atomic<bool> has_begun_flow_{false};  // in this work
    std::atomic<Level> given_up_{none};
    std::atomic<bool> has_met_conflict_{false};
    std::atomic<bool> is_entering_pool_{false};
    std::atomic<std::uint64_t> leases_{0};
    bool has_outwaited_hook_ = false;  // the hooks', which run one after another

    std::mutex mutex_;  // guards the holder, and the session while that is nobody
    Holder holder_ = Holder::nobody;
};

}  // namespace lend::detail::pq
