#pragma once

#include <algorithm>
#include <cassert>
#include <chrono>
#include <lend/pool/batching/parties.hpp>
#include <lend/pool/batching/spread.hpp>
#include <lend/task/loop/pick.hpp>
#include <lend/task/queue/wait_queue.hpp>
#include <lend/task/sleep.hpp>
#include <memory>
#include <string>

// Calls wait in one queue. For each batch that may begin, the line starts a runner, which gets an
// ordinary lease and only then takes the oldest calls. So a batch holds all who came meanwhile.
//
// Every change ends with `plan`. After it, each waiting call has a runner coming for it, or waits
// for a batch to end. If that takes long, the watch has the line plan again without that batch.

namespace lend::detail::batching {

/// A batcher, less its types. Any thread may call it. Its lock is taken before a pool's.
class Line : Pinned, public std::enable_shared_from_this<Line> {
public:
    /// True if the call is refused. Otherwise it is asleep.
    [[nodiscard]] bool join(Call& call, Loop* origin) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        // As in a pool, a caller who can go at once is no waiter.
        if (queue_.size() >= max_waiters_ && !(queue_.empty() && has_room())) {
            ++totals_.rejected;
            call.refuse(Errc::overloaded);
            return true;
        }
        call.ticket_ = next_ticket_++;
        if (std::exchange(last_origin_, origin) != origin) {
            last_origin_since_ = call.ticket_;
            elsewhere_ = 0;
            for (const Runner& runner : running_) elsewhere_ += is_elsewhere(runner) ? 1 : 0;
            dismiss([](const Runner& runner) { return runner.is_at_callers_; });
        }
        queue_.enqueue(call);
        plan(wakes);
        return false;
    }

    /// For a runner that has its lease: has `adopt` move each request of its batch. False if nobody
    /// is left for it.
    template <std::invocable<std::size_t> Reserve, std::invocable<Call&> Adopt>
    [[nodiscard]] bool begin(Runner& runner, Reserve reserve, Adopt adopt) {
        const std::ptrdiff_t leases = capacity();
        const TimePoint now = runner.loop().tick();
        Wakes wakes;
        const Guard guard(lock);
        if (runner.stage_ != Runner::Stage::coming) return false;
        spread_.note_capacity(leases);
        const auto size = static_cast<std::size_t>(std::min(queue_.size(), share()));
        runner.seats_.reserve(size);
        reserve(size);
        while (runner.seats_.size() < size && !queue_.empty()) {
            Call& call = queue_.pop_front();
            try {
                adopt(call);
                call.runner_ = &runner;
                call.index_ = runner.seats_.size();
                runner.seats_.push_back({&call});
            } catch (...) {
                fail(call, {Errc::unanswered, nullptr, std::current_exception()}, wakes);
            }
        }
        if (!runner.seats_.empty()) note_beginning(runner, now);
        plan(wakes);
        return !runner.seats_.empty();
    }

    /// Has `give` put its reply into a call of the runner's, unless that call is done.
    template <std::invocable<Call&> Give>
    void answer(Runner& runner, std::size_t index, Give give) {
        Wakes wakes;
        const Guard guard(lock);
        Call* const call = runner.seats_[index].call;
        if (call == nullptr) {
            runner.abandoned_ -= std::exchange(runner.seats_[index].is_abandoned, false) ? 1 : 0;
            return;
        }
        give(*call);
        release(runner, index);
        wakes.grant(*call);
        if (runner.unanswered_ == 0 && runner.abandoned_ > 0) start_grace(runner);
    }

    [[nodiscard]] bool has_room_for_new_loop() noexcept {
        const Guard guard(lock);
        return queue_.empty() && has_room(running_.size());
    }

    [[nodiscard]] BatchStats stats() {
        BatchStats stats = [this] {
            const Guard guard(lock);
            BatchStats now = totals_;
            now.waiting = queue_.size();
            now.running = running_.size();
            return now;
        }();
        stats.name = name_;
        return stats;
    }

    Lock lock;  // guards all that may change, in its calls and its runners too

protected:
    Line(std::string name, std::ptrdiff_t max_waiters, Spread spread) noexcept
        : name_(std::move(name)), max_waiters_(max_waiters), spread_(spread) {}
    ~Line() = default;

    /// For a runner that is about to ask for its lease. False if nobody needs one.
    [[nodiscard]] bool may_ask(Runner& runner) noexcept {
        const Guard guard(lock);
        runner.asked_at_ = next_ticket_;
        expected_ -= std::exchange(runner.expects_, 0);
        return !queue_.empty();
    }

    /// Gets a lease, calls `begin`, and runs the work.
    [[nodiscard]] virtual Task<Trouble> run_batch(Runner& runner) = 0;
    /// The most leases that the pool could give.
    [[nodiscard]] virtual std::ptrdiff_t capacity() const noexcept = 0;
    /// As for the work of a `with` whose caller has no executor.
    [[nodiscard]] virtual bool launch_at_home(Runner& runner) = 0;

private:
    friend Call;
    friend Runner;

    static constexpr std::chrono::milliseconds pause_after_refusal{200};
    static constexpr std::chrono::seconds grace{1};

    struct BatchMaker {
        Task<Trouble> operator()(Runner& runner) const { return line.run_batch(runner); }
        Line& line;
    };

    void leave(Call& call, Errc why) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        if (call.done()) return;
        ++(why == Errc::timed_out ? totals_.timeouts : totals_.cancelled);
        if (Runner* const runner = call.runner_) {
            release(*runner, call.index_);
            runner->seats_[call.index_].is_abandoned = true;
            ++runner->abandoned_;
            if (runner->unanswered_ == 0) desert(*runner);
        } else {
            queue_.remove(call);
        }
        wakes.refuse(call, why);
        plan(wakes);
    }

    void end(Runner& runner, const Trouble& trouble) noexcept {
        const TimePoint now = runner.loop().tick();
        Wakes wakes;
        const Guard guard(lock);
        expected_ -= runner.expects_;
        if (runner.stage_ == Runner::Stage::running) {
            end_batch(runner, trouble, now, wakes);
            if (!trouble) start_successor(runner);
        } else if (runner.stage_ == Runner::Stage::coming) {
            coming_.remove(runner);
            if (trouble.error || trouble.exception) go_without_lease(runner, trouble, wakes);
        } else if (runner.stage_ == Runner::Stage::watching) {
            watch_ = nullptr;
            if (!trouble) note_overdue(runner.since_);
            is_held_back_ = false;
        } else if (runner.stage_ == Runner::Stage::timing_grace) {
            Runner& batch = *runner.partner_;
            batch.partner_ = nullptr;
            if (batch.abandoned_ > 0) desert(batch);
        }
        plan(wakes);
    }

    static void desert(Runner& batch) noexcept {
        batch.is_deserted_ = true;
        batch.cancel_soon();
    }

    /// The batch has only abandoned requests left. They are most likely about to end, which would
    /// save its resource, but one that hangs must not keep the lease for ever.
    void start_grace(Runner& batch) noexcept try {
        auto runner =
            std::make_unique<Runner>(shared_from_this(), [](Runner&) { return watch(grace); });
        runner->stage_ = Runner::Stage::timing_grace;
        runner->partner_ = &batch;
        runner->is_at_callers_ = batch.is_at_callers_;
        if (!runner->launch(batch.loop())) return desert(batch);
        batch.partner_ = runner.release();
    } catch (const std::bad_alloc&) {
        desert(batch);
    }

    void note_beginning(Runner& runner, TimePoint now) noexcept {
        const std::ptrdiff_t size = std::ssize(runner.seats_);
        coming_.remove(runner);
        running_.push_back(runner);
        elsewhere_ += is_elsewhere(runner) ? 1 : 0;
        runner.stage_ = Runner::Stage::running;
        runner.since_ = events_++;
        runner.began_ = now;
        unanswered_ += runner.unanswered_ = size;
        ++totals_.batches;
        totals_.requests += size;
        const auto& bounds = BatchStats::size_bounds;
        ++totals_.sizes[static_cast<std::size_t>(std::ranges::lower_bound(bounds, size) -
                                                 bounds.begin())];
    }

    void end_batch(Runner& runner, const Trouble& trouble, TimePoint now, Wakes& wakes) noexcept {
        running_.remove(runner);
        if (runner.partner_ != nullptr) cancel(*runner.partner_);
        overdue_ -= runner.is_overdue_ ? 1 : 0;
        elsewhere_ -= is_elsewhere(runner) ? 1 : 0;
        is_held_back_ = was_refused_ = false;
        spread_.note_batch(std::ssize(runner.seats_), between(runner.began_, now));
        totals_.failed_batches += trouble || runner.unanswered_ > 0 ? 1 : 0;
        for (std::size_t i = 0; runner.unanswered_ > 0; ++i) {
            Call* const call = runner.seats_[i].call;
            if (call == nullptr) continue;
            release(runner, i);
            fail(*call, trouble ? trouble : Trouble{Errc::unanswered}, wakes);
        }
    }

    /// The callers whom a batch has just answered are likely to call again. A runner that stands
    /// right behind them on their loop sends those calls before the next batch's callers have had
    /// their turn. Otherwise all batches leave together, and this thread and the server take turns.
    void start_successor(const Runner& ended) noexcept try {
        Loop& loop = ended.loop();
        if (!ended.is_at_callers_ || last_origin_ != &loop || !queue_.empty() || !has_room())
            return;
        auto runner = std::make_unique<Runner>(shared_from_this(), BatchMaker{*this});
        runner->is_at_callers_ = true;
        runner->expects_ = std::ssize(ended.seats_);
        if (!runner->launch(loop, true)) return;
        expected_ += runner->expects_;
        coming_.push_back(*runner.release());
        if (!loop.is_hosted) loop.post(*new Submission());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next call starts one
    }

    /// Those who wait get the pool's answer, though no timeout comes early. But one lease too many
    /// for the pool or its server fails nobody, as long as the line's own leases keep serving.
    void go_without_lease(const Runner& runner, const Trouble& trouble, Wakes& wakes) noexcept {
        const bool is_too_many =
            trouble.kind == Errc::overloaded || trouble.kind == Errc::open_failed;
        if (is_too_many && !running_.empty() && !std::exchange(was_refused_, true)) {
            is_held_back_ = true;
            if (watch_ != nullptr) cancel(*std::exchange(watch_, nullptr));
        }
        if (is_held_back_ && is_too_many) return;
        reject(trouble.kind == Errc::timed_out ? runner.asked_at_ : next_ticket_, trouble, wakes);
    }

    void reject(std::uint64_t before, const Trouble& trouble, Wakes& wakes) noexcept {
        for (; !queue_.empty() && queue_.front().ticket_ < before; ++totals_.rejected)
            fail(queue_.pop_front(), trouble, wakes);
    }

    void note_overdue(std::uint64_t before) noexcept {
        for (Runner& runner : running_) {
            if (runner.since_ >= before) return;
            if (std::exchange(runner.is_overdue_, true)) continue;
            ++overdue_;
            spread_.note_overdue(std::ssize(runner.seats_));
        }
    }

    void plan(Wakes& wakes) noexcept try {
        if (queue_.empty()) {
            if (unanswered_ == 0)
                dismiss([](const Runner& runner) { return runner.expects_ == 0; });
            return;
        }
        const auto is_covered = [this] { return queue_.size() <= coming_.size() * share(); };
        while (has_room() && !is_covered()) {
            coming_.push_back(start(BatchMaker{*this}));
        }
        const bool would_watch_help = is_held_back_ || (overdue_ < running_.size() &&
                                                        spread_.most_batches(running_.size(), 0) >
                                                            running_.size() + coming_.size());
        if (watch_ == nullptr && would_watch_help && !is_covered()) {
            watch_ = &start([this](Runner&) {
                return watch(is_held_back_ ? pause_after_refusal : Spread::patience);
            });
            watch_->stage_ = Runner::Stage::watching;
        }
    } catch (...) {
        if (running_.empty() && coming_.empty())
            reject(next_ticket_, {Errc::closed, nullptr, std::current_exception()}, wakes);
    }

    /// Where the waiting callers are, if that is one loop, so that nothing crosses threads. No loop
    /// is made to wait for a stranger's call, nor a stranger for it.
    template <std::invocable<Runner&> Make>
    [[nodiscard]] Runner& start(Make make) {
        auto runner = std::make_unique<Runner>(shared_from_this(), make);
        runner->since_ = events_++;
        runner->is_at_callers_ = are_all_at_one_loop();
        if (runner->is_at_callers_ && runner->launch(*last_origin_, true)) return *runner.release();
        runner->is_at_callers_ = false;
        if (launch_at_home(*runner)) return *runner.release();
        Loop* const background = background_loop_even_at_exit();
        if (background != nullptr && runner->launch(*background)) return *runner.release();
        throw std::system_error(Errc::closed, "lend: the program is exiting");
    }

    static Task<Trouble> watch(Duration span) {
        co_await sleep(span);
        co_return Trouble();
    }

    /// Cancels those of the runners that have no batch which are `unwanted`.
    template <std::predicate<const Runner&> Unwanted>
    void dismiss(Unwanted unwanted) noexcept {
        if (watch_ != nullptr && unwanted(*watch_)) cancel(*std::exchange(watch_, nullptr));
        for (Runner* next = coming_.empty() ? nullptr : &coming_.front(); next != nullptr;) {
            Runner& runner = *std::exchange(next, coming_.next(*next));
            if (!unwanted(runner)) continue;
            coming_.remove(runner);
            cancel(runner);
        }
    }

    static void cancel(Runner& runner) noexcept {
        runner.stage_ = Runner::Stage::dismissed;
        runner.cancel_soon();
    }

    [[nodiscard]] bool are_all_at_one_loop() const noexcept {
        return last_origin_ != nullptr &&
               (queue_.empty() || queue_.front().ticket_ >= last_origin_since_);
    }

    /// Whether a batch that runs is on another loop than that of the latest call.
    [[nodiscard]] bool is_elsewhere(const Runner& runner) const noexcept {
        return &runner.loop() != last_origin_;
    }

    /// Each loop may have batches of its own while the pool has leases for them, since a call that
    /// crosses threads costs more than one that goes alone.
    [[nodiscard]] bool has_room() const noexcept {
        return has_room(are_all_at_one_loop() ? elsewhere_ : 0);
    }

    [[nodiscard]] bool has_room(std::ptrdiff_t others) const noexcept {
        return !is_held_back_ &&
               running_.size() + coming_.size() < spread_.most_batches(overdue_, others);
    }

    [[nodiscard]] std::ptrdiff_t share() const noexcept {
        return spread_.share_of(queue_.size() + expected_ + unanswered_);
    }

    void release(Runner& runner, std::size_t index) noexcept {
        assert(runner.unanswered_ > 0 && unanswered_ > 0);
        runner.seats_[index].call = nullptr;
        --runner.unanswered_;
        --unanswered_;
    }

    static void fail(Call& call, const Trouble& trouble, Wakes& wakes) noexcept {
        call.trouble_ = trouble;
        wakes.refuse(call, trouble.kind);
    }

    const std::string name_;
    const std::ptrdiff_t max_waiters_;
    Spread spread_;
    WaitQueue<Call> queue_;
    List<Runner, Runner> coming_;
    List<Runner, Runner> running_;  // oldest first
    Runner* watch_ = nullptr;
    std::ptrdiff_t overdue_ = 0;     // of those running
    std::ptrdiff_t unanswered_ = 0;  // calls in all batches
    std::ptrdiff_t expected_ = 0;    // calls, by the successors that have yet to run
    std::ptrdiff_t elsewhere_ = 0;   // of those running
    bool was_refused_ = false;       // a lease, since a batch last ended
    bool is_held_back_ = false;      // it asks for none until a batch or the watch ends
    std::uint64_t next_ticket_ = 0;
    std::uint64_t events_ = 0;
    Loop* last_origin_ = nullptr;  // the loop of every call from the ticket below on, or null
    std::uint64_t last_origin_since_ = 0;
    BatchStats totals_;
};

inline void Call::leave_line(Errc why) noexcept { line_.leave(*this, why); }

inline void Runner::report_end(bool finished) noexcept {
    const std::unique_ptr<Runner> self(this);
    Trouble trouble{Errc::closed};
    try {
        if (finished) trouble = finish();
    } catch (...) {
        trouble = {Errc::open_failed, nullptr, std::current_exception()};
    }
    reset();
    line_->end(*this, trouble);
}

}  // namespace lend::detail::batching
