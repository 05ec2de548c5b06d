#pragma once

#include <atomic>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lend/base/config.hpp>
#include <lend/base/containers/list.hpp>
#include <lend/base/containers/recycler.hpp>
#include <lend/base/platform/clock.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/program/exit.hpp>
#include <lend/task/loop/driver.hpp>
#include <lend/task/loop/timers.hpp>
#include <thread>
#include <utility>

namespace lend::detail {

class Chooser;
class Loop;
class OutOfTurn;
class Poller;

/// Something that a loop runs once each time it is posted.
class Work {
public:
    virtual void run() noexcept = 0;
    /// Whether running it only unwinds, so that it may run out of turn.
    [[nodiscard]] virtual bool is_abandoned() const noexcept { return false; }
    /// The owner of the `Tree` that it is part of, or null.
    [[nodiscard]] virtual const void* owner() const noexcept { return nullptr; }

    Work* next_work;              // meaningful only while queued
    const bool is_chain = false;  // nearly all are, so a scheduler spares them the virtual call

protected:
    Work() = default;
    explicit Work(bool chain) noexcept : is_chain(chain) {}
    ~Work() = default;
};

using WorkQueue = Queue<Work, &Work::next_work>;

/// Why a loop asks its residents to leave.
enum class Ending : unsigned char {
    run_returns,  // it may run again, so only those who merely picked it go
    destroyed,    // everyone goes
    stops_pools,  // everyone goes, and pools stop: their time or their context is gone
};

/// Something that uses a loop with no task waiting for it there: a pool's timer and jobs, or a task
/// sent from elsewhere. The loop keeps running until those it has asked to leave are gone.
class Resident : public Link<Resident> {
public:
    /// On the loop's thread. True promises a call to `Loop::release`, now or soon.
    virtual bool leave(Ending why) noexcept = 0;
    /// Having stayed when one run returned, whether it must hear of the next.
    [[nodiscard]] virtual bool hears_every_return() const noexcept { return false; }
    /// Whether it is a task, which has work to finish, and not just at home here.
    [[nodiscard]] virtual bool is_task() const noexcept { return false; }

protected:
    ~Resident() = default;

private:
    friend Loop;
    List<Resident, Resident>* list_ = nullptr;
};

[[nodiscard, gnu::always_inline]] inline Loop*& current_loop() noexcept {
    return thread_state().loop;
}

/// Out of line, because Clang 14 keeps a thread's identity across a change of thread.
[[nodiscard, gnu::noinline]] inline Loop* this_threads_loop() noexcept { return current_loop(); }

/// What every executor is made of: a ready queue, an inbox for other threads, timers and residents.
/// Members are for the loop's own thread unless they say otherwise.
class Loop : Pinned {
public:
    /// Any thread. The caller must know that the loop is alive: a resident or a waiting task does.
    [[gnu::always_inline]] void post(Work& work) noexcept {
        if (current_loop() == this) {
            post_here(work);
        } else {
            post_from_afar(work, false);
        }
    }

    void post_here(Work& work) noexcept {
        assert(this_threads_loop() == this);
        ready_.push(work);
    }

    /// Any thread. False once the loop is being destroyed.
    [[nodiscard]] bool try_post(Work& work) noexcept {
        if (current_loop() != this) return post_from_afar(work, true);
        if (!closed_) post_here(work);
        return !closed_;
    }

    /// Any thread.
    [[nodiscard]] virtual TimePoint clock() const noexcept { return precise_now(); }

    /// Reads the clock, and starts the limits that were waiting for a reading.
    TimePoint tick() noexcept {
        recent_ = clock();
        if (!is_simulated) recent_steady_ = recent_;
        timers_.stamp(recent_);
        return recent_;
    }

    /// The last reading of the clock.
    [[nodiscard]] TimePoint recent() const noexcept { return recent_; }
    /// The same, or zero if that clock is virtual.
    [[nodiscard]] TimePoint recent_steady() const noexcept { return recent_steady_; }
    [[nodiscard]] Recycler& memory() noexcept { return memory_; }
    [[nodiscard]] TimerQueue& timers() noexcept { return timers_; }

    /// Any thread. False if the loop is being destroyed. One who comes `by_choice` is also refused
    /// unless the loop runs and will go on running.
    [[nodiscard]] bool admit(Resident& resident, bool by_choice = false) noexcept {
        const Guard guard(lock_);
        if (closed_ || (by_choice && (ending_ || between_runs_ || is_guest))) return false;
        assert(resident.list_ == nullptr);
        move(resident, &residents_);
        root_tasks_ += resident.is_task() ? 1 : 0;
        return true;
    }

    void release(Resident& resident) noexcept {
        const Guard guard(lock_);
        move(resident, nullptr);
        root_tasks_ -= resident.is_task() ? 1 : 0;
        assert(root_tasks_ >= 0);
    }

    /// Whether it has asked its residents to leave, and will not ask a newcomer.
    [[nodiscard]] bool is_ending() noexcept {
        const Guard guard(lock_);
        return ending_;
    }

    /// Null where the loop leaves its I/O to the background scheduler.
    [[nodiscard]] virtual Poller* poller() noexcept { return nullptr; }

    /// Another library's executor on which it runs. Null unless that is of `kind`, the address of
    /// some variable of that library's adapter.
    [[nodiscard]] virtual const void* host([[maybe_unused]] const void* kind) const noexcept {
        return nullptr;
    }

    /// Null unless the loop is simulated.
    [[nodiscard]] virtual Chooser* chooser() noexcept { return nullptr; }

    /// Any thread.
    [[nodiscard]] Driver driver() const noexcept {
        return this_threads_loop() == this ? Driver::this_thread : driver_.driver();
    }

    /// Any thread.
    [[nodiscard]] bool has_ever_run() const noexcept { return driver_.was_ever_claimed(); }

    /// Whether it seems to be this thread's to run, and has been kept waiting for `span`.
    [[nodiscard]] bool has_waited_for_this_thread(Duration span) const noexcept {
        if (!has_ever_run()) return maker_ == thread_serial();
        return driver() == Driver::this_thread && after(unattended_since(), span) <= precise_now();
    }

    /// Any thread, while it has a task. Whether the event loop that it runs in was told to stop.
    [[nodiscard]] virtual bool has_stopped_host() const noexcept { return false; }

    /// Any thread. Since when it has been waiting for its owner to run it, or `never`.
    [[nodiscard]] virtual TimePoint unattended_since() const noexcept { return never; }

    /// Any thread. A number for jitter; a simulated loop repeats its numbers.
    [[nodiscard]] virtual std::uint64_t entropy() noexcept { return clock_entropy(); }

    /// How many chains are running inside one another on the stack.
    int nesting = 0;
    /// How many tasks here wait for another thread, so that a quiet loop is not a stuck one.
    std::ptrdiff_t awaited_outside = 0;
    /// The event loop that this one ran on will not run again, so waiting for it is in vain.
    bool outside_is_gone = false;
    /// A task asks a hosted loop to end its turn, so that the host's other work comes first.
    bool gives_way = false;
    /// It is running another library's coroutine that has no executor of its own.
    bool runs_foreign_coroutine = false;
    /// Its clock is virtual. Set before any other thread meets the loop.
    bool is_simulated = false;
    /// It is the background scheduler, which must never block. Set likewise.
    bool is_shared = false;
    /// It takes its turns inside another library's event loop. Set likewise.
    bool is_hosted = false;
    /// It is hosted, and lasts for a single wait, so nobody may pick it as a home. Set likewise.
    bool is_guest = false;

protected:
    Loop() = default;
    virtual ~Loop() = default;

    /// Makes the loop current on this thread for a while.
    class [[nodiscard]] Entered : Pinned {
    public:
        explicit Entered(Loop& loop) noexcept : outer_(std::exchange(current_loop(), &loop)) {}
        ~Entered() { current_loop() = outer_; }

    private:
        Loop* outer_;
    };

    /// Ends the sleep announced by `prepare_to_sleep`. Any thread, under the inbox's lock, which
    /// keeps the loop from being destroyed meanwhile.
    virtual void wake() noexcept = 0;

    /// Readies it to run on a borrower's thread, or answers false; and undoes that.
    [[nodiscard]] virtual bool begin_borrowed_run() noexcept { return !is_simulated; }
    virtual void end_borrowed_run() noexcept {}

    /// For `OutOfTurn`: takes in I/O and timers. If it `may_wait`, it waits for them for a few
    /// milliseconds, or moves a virtual clock, though not past `horizon`.
    virtual void take_events(bool may_wait, [[maybe_unused]] TimePoint horizon) noexcept {
        if (may_wait) std::this_thread::sleep_for(std::chrono::microseconds(200));
        expire_timers();
    }

    [[nodiscard]] DriverLock& driver_lock() noexcept { return driver_; }

    /// For a loop that is destroyed while it runs. Only the program's end excuses that, and only if
    /// its memory lasts or nobody will post to it. Otherwise this aborts with `complaint`.
    void abandon_at_exit(const char* complaint) noexcept {
        lock_.lock();
        const bool is_vacant = residents_.empty() && staying_.empty() && leaving_.empty();
        lock_.unlock();
        if (!has_static_storage(this) && !(is_exiting_from_task() && is_vacant)) die(complaint);
        if (current_loop() == this) current_loop() = nullptr;
    }

    [[nodiscard]] bool has_root_tasks() noexcept {
        const Guard guard(lock_);
        return root_tasks_ > 0;
    }

    [[nodiscard]] bool has_mail() const noexcept {
        switch_point();
        return mail_.load(std::memory_order_relaxed);
    }
    [[nodiscard]] bool has_ready() const noexcept {
        return !ready_.empty() || !turn_.empty() || has_mail();
    }

    /// Adds all that is ready now to the turn; what that posts waits for the next call.
    WorkQueue& fill_turn() noexcept {
        collect_mail();
        turn_.append(ready_);
        return turn_;
    }

    /// `Likely` is the type of the work that `is_chain`.
    template <std::derived_from<Work> Likely = Work>
    [[gnu::always_inline]] int run_ready() noexcept {
        assert(this_threads_loop() == this);
        int count = 0;
        for (fill_turn(); Work* const work = turn_.pop(); ++count)
            work->is_chain ? static_cast<Likely*>(work)->run() : work->run();
        return count;
    }

    void expire_timers() noexcept {
        const TimePoint now = tick();
        while (timers_.gather_due(now) > 0) static_cast<Timer&>(timers_.take_due()).expire();
    }

    /// False if there is mail. Otherwise the next post from afar calls `wake`.
    [[nodiscard]] bool prepare_to_sleep() noexcept {
        const Guard guard(lock_);
        asleep_ = inbox_.empty();
        return asleep_;
    }

    void stop_sleeping() noexcept {
        const Guard guard(lock_);
        asleep_ = false;
    }

    /// Refuses posts from now on. True if there is nothing left to run or to see off.
    [[nodiscard]] bool close_if_vacant() noexcept {
        const Guard guard(lock_);
        closed_ = true;
        return residents_.empty() && staying_.empty() && !has_ready();
    }

    /// After this, keep running until `finish_ending` answers true.
    void ask_to_leave(Ending why) noexcept {
        {
            const Guard guard(lock_);
            ending_ = true;
            closed_ = closed_ || why != Ending::run_returns;
        }
        ask_each_resident(why);
    }

    void ask_each_resident(Ending why) noexcept {
        if (why != Ending::run_returns) ask_each(staying_, why);
        ask_each(residents_, why);
    }

    [[nodiscard]] bool finish_ending(bool last) noexcept {
        const Guard guard(lock_);
        assert(ending_);
        ending_ = !leaving_.empty() || (last && has_ready());
        return !ending_;
    }

private:
    friend OutOfTurn;

    void ask_each(List<Resident, Resident>& residents, Ending why) noexcept {
        const Guard guard(lock_);
        for (std::ptrdiff_t left = residents.size(); left > 0 && !residents.empty(); --left) {
            Resident& resident = residents.front();
            move(resident, &leaving_);
            lock_.unlock();
            const bool agreed = resident.leave(why);
            lock_.lock();
            if (!agreed) move(resident, resident.hears_every_return() ? &residents_ : &staying_);
        }
    }

    [[nodiscard]] bool try_borrow() noexcept {
        if (!driver_.try_borrow()) return false;
        if (begin_borrowed_run()) return true;
        driver_.release();
        return false;
    }

    void give_back() noexcept {
        end_borrowed_run();
        {
            const Guard guard(lock_);
            if (std::exchange(asleep_, false)) wake();  // its work and its timers have changed
        }
        driver_.release();
    }

    [[gnu::noinline]] bool post_from_afar(Work& work, bool refusable) noexcept {
        const Guard guard(lock_);
        if (refusable && closed_) return false;
        inbox_.push(work);
        mail_.store(true, std::memory_order_relaxed);
        if (std::exchange(asleep_, false)) wake();
        return true;
    }

    /// Gives the old value.
    bool set_between_runs(bool value) noexcept {
        const Guard guard(lock_);
        return std::exchange(between_runs_, value);
    }

    void collect_mail() noexcept {
        if (!has_mail()) return;
        const Guard guard(lock_);
        ready_.append(inbox_);
        mail_.store(false, std::memory_order_relaxed);
    }

    static void move(Resident& resident, List<Resident, Resident>* to) noexcept {
        if (resident.list_ != nullptr) resident.list_->remove(resident);
        resident.list_ = to;
        if (to != nullptr) to->push_back(resident);
    }

    WorkQueue ready_;
    WorkQueue turn_;
    TimePoint recent_{};
    TimePoint recent_steady_{};
    OutOfTurn* out_of_turn_ = nullptr;  // the innermost
    DriverLock driver_;
    const std::uint64_t maker_ = thread_serial();
    Recycler memory_;
    TimerQueue timers_;

    // The timers lie between these and the fields above, so other threads share no line with those.
    Lock lock_;                      // guards all below
    std::atomic<bool> mail_{false};  // a hint, read without the lock, that the inbox is not empty
    bool asleep_ = false;
    bool ending_ = false;
    bool between_runs_ = false;  // it runs out of turn; written by the loop's thread only
    bool closed_ = false;        // likewise
    WorkQueue inbox_;
    std::ptrdiff_t root_tasks_ = 0;
    List<Resident, Resident> residents_;
    List<Resident, Resident> staying_;  // until the loop is destroyed
    List<Resident, Resident> leaving_;
};

/// Whether this is the background scheduler's thread, on which nothing may block.
[[nodiscard]] inline bool on_shared_thread() noexcept {
    const Loop* const loop = this_threads_loop();
    return loop != nullptr && loop->is_shared;
}

/// A number for jitter. A simulation repeats its numbers.
[[nodiscard]] inline std::uint64_t entropy() noexcept {
    Loop* const loop = this_threads_loop();
    return loop != nullptr ? loop->entropy() : clock_entropy();
}

/// The clock of `loop`, or with none the steady clock.
[[nodiscard]] inline TimePoint exact_now(Loop* loop) noexcept {
    return loop != nullptr ? loop->tick() : precise_now();
}

}  // namespace lend::detail
