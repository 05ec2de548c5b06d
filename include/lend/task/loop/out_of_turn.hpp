#pragma once

#include <concepts>
#include <lend/task/loop/loop.hpp>
#include <utility>

namespace lend::detail {

/// Runs a loop from outside its own turns, as a destructor must that cannot return before some
/// tasks have ended. The loop is this thread's, or one that nobody is running, which it borrows.
///
/// It runs only what unwinds and what belongs to `owner`. All else keeps its order and waits, since
/// the code around a destructor does not expect other tasks to run.
class OutOfTurn : Pinned {
public:
    OutOfTurn(Loop& loop, const void* owner) noexcept : loop_(loop), owner_(owner) {
        const bool is_current = this_threads_loop() == &loop;
        if (!is_current && !loop.driver_.is_held_here()) {
            is_borrowed_ = loop.try_borrow();
            if (!is_borrowed_) return;
        }
        has_loop_ = true;
        was_between_runs_ = loop.set_between_runs(loop.between_runs_ || !is_current);
        outer_ = std::exchange(loop.out_of_turn_, this);
        put_off_.append(loop.ready_);
    }

    ~OutOfTurn() {
        if (!has_loop_) return;
        put_off_.append(loop_.ready_);
        loop_.ready_.append(put_off_);
        loop_.out_of_turn_ = outer_;
        loop_.set_between_runs(was_between_runs_);
        if (is_borrowed_) loop_.give_back();
    }

    /// False if the loop could not be borrowed. Nothing else may be called then.
    [[nodiscard]] bool has_loop() const noexcept { return has_loop_; }
    [[nodiscard]] Loop& loop() const noexcept { return loop_; }
    [[nodiscard]] bool is_wanted_back() const noexcept { return loop_.driver_.is_wanted_back(); }

    /// From now on it runs everything.
    void run_all() noexcept { runs_all_ = true; }

    /// Runs what is ready. It searches the older work only if the newer did not make `done` true,
    /// so a task that merely waited is unwound in constant time, however busy the loop is.
    template <std::predicate Done>
    void run(Done done) noexcept {
        const Loop::Entered entered(loop_);
        if (runs_all_) bring_forward();
        while (run_ready() && !done() && bring_forward()) {
        }
    }

    /// Takes in I/O, timers and posts, and waits a moment for them if nothing is ready.
    void wait(TimePoint horizon) noexcept {
        const Loop::Entered entered(loop_);
        loop_.take_events(loop_.ready_.empty() && !loop_.has_mail(), horizon);
    }

private:
    [[nodiscard]] bool wants(const Work& work) const noexcept {
        return runs_all_ || work.is_abandoned() || (owner_ != nullptr && work.owner() == owner_);
    }

    /// False if it stopped early, so that a task that keeps yielding starves no timer.
    bool run_ready() noexcept {
        for (int patience = 128; patience > 0;) {
            loop_.collect_mail();
            Work* const work = loop_.ready_.pop();
            if (work == nullptr) return true;
            if (!wants(*work)) {
                put_off_.push(*work);
                continue;
            }
            if (!work->is_abandoned()) --patience;
            work->run();
        }
        return false;
    }

    /// False if it found nothing.
    bool bring_forward() noexcept {
        take_wanted(loop_.turn_);
        for (OutOfTurn* each = this; each != nullptr; each = each->outer_) {
            take_wanted(each->put_off_);
        }
        return !loop_.ready_.empty();
    }

    void take_wanted(WorkQueue& queue) noexcept {
        for (Work* next = queue.take_all(); next != nullptr;) {
            Work& work = *std::exchange(next, next->next_work);
            (wants(work) ? loop_.ready_ : queue).push(work);
        }
    }

    Loop& loop_;
    const void* const owner_;
    OutOfTurn* outer_ = nullptr;
    WorkQueue put_off_;
    bool has_loop_ = false;
    bool is_borrowed_ = false;
    bool was_between_runs_ = false;
    bool runs_all_ = false;
};

}  // namespace lend::detail
