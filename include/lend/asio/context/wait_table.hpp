#pragma once

#include <lend/asio/context/registry.hpp>
#include <lend/base/containers/recycler.hpp>
#include <lend/base/errc.hpp>
#include <lend/task/loop/loop.hpp>
#include <optional>
#include <thread>
#include <utility>

// An Asio handler that waits in one of lend's queues needs no lend executor. Its wait rests in its
// context's table until there is news for it. A wake from the queue takes it and posts it to the
// handler's executor, where it goes on. Its limit or a cancellation takes it and interrupts it,
// which brings about a wake. So a wait has one owner at a time, and news for a wait that is not
// resting only leaves a mark for that owner.

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// A context's registry, with one timer for the limits of all its waits in queues. A wait is
/// listed while it rests.
class WaitTable : public Registry {
public:
    struct News {
        bool is_woken = false;
        Errc interruption{};

        explicit operator bool() const noexcept { return is_woken || interruption != Errc{}; }
    };

    /// It is run when its waiter is woken.
    class Entry : public Work, public Pending, public Deadlined {
    public:
        /// For its owner: has the handler's executor go on with it.
        virtual void post() noexcept = 0;
        /// For its owner: has it leave its queue.
        virtual void interrupt(Errc why) noexcept = 0;

    protected:
        explicit Entry(WaitTable& its_table) noexcept
            : Pending(Pending::queued), table(its_table) {}
        ~Entry() = default;

        WaitTable& table;

    private:
        friend WaitTable;

        void run() noexcept final {
            Locked locked(table.lock_);
            news_.is_woken = true;
            table.deliver_news(std::move(locked), *this);
        }

        /// A wait in a queue leaves no trace, so it honours every kind of cancellation.
        void on_signal(Locked locked, net::cancellation_type) noexcept final {
            is_cancelled_ = true;
            news_.interruption = Errc::cancelled;
            table.deliver_news(std::move(locked), *this);
        }

        News news_;  // the table's lock guards it
    };

    [[nodiscard]] void* allocate(std::size_t size) {
        const Guard guard(lock_);
        return memory_.allocate(size);
    }

    void deallocate(void* memory, std::size_t size) noexcept {
        const Guard guard(lock_);
        memory_.deallocate(memory, size);
    }

    // These are for an entry's owner.

    /// Throws if the context can have no timer.
    template <class Executor>
    void limit(Entry& entry, TimePoint due, const Executor& executor) {
        const Guard guard(lock_);
        if (is_ending_) return;
        limits_.add(entry, due);
        if (!timer_) timer_.emplace(executor);
        if (due < timer_due_) set_timer(due);
    }

    /// With no news, the entry rests and is no longer the caller's.
    [[nodiscard]] News take_news_or_rest(Entry& entry) noexcept {
        const Guard guard(lock_);
        if (!entry.news_) list(entry);
        return std::exchange(entry.news_, {});
    }

    /// The same, but any news is left for the handler's executor.
    void let_rest(Entry& entry) noexcept {
        Locked locked(lock_);
        if (is_ending_) {
            std::move(locked).unlock();
            return entry.drop();
        }
        list(entry);
        entry.news_ ? deliver_news(std::move(locked), entry) : std::move(locked).unlock();
    }

    /// For an entry whose waiter has its outcome. The wake may still be on its way from another
    /// thread, which has only a few steps left to take.
    void await_wake(const Entry& entry) noexcept {
        for (;; std::this_thread::yield()) {
            const Guard guard(lock_);
            if (entry.news_.is_woken) return;
        }
    }

    /// No news reaches it afterwards. Gives whether it was cancelled.
    bool forget(Entry& entry) noexcept {
        const Guard guard(lock_);
        limits_.remove(entry);
        // A timer that nobody needs would keep the context running.
        if (timer_ && limits_.next() == never) drop_timer();
        return disconnect_locked(entry);
    }

    /// For an entry whose post was destroyed unrun. Ending it may pass a grant to the next, whose
    /// post meets the same fate, so they take turns and do not nest.
    void abandon(Entry& entry) noexcept {
        Locked locked(lock_);
        dropped_.push_back(entry);
        if (std::exchange(is_abandoning_, true)) return std::move(locked).unlock();
        while (!dropped_.empty()) {
            Pending& next = dropped_.pop_front();
            std::move(locked).unlock();
            next.drop();
            locked = Locked(lock_);
        }
        is_abandoning_ = false;
        std::move(locked).unlock();
    }

    /// The context ends. It destroys by itself the entries that have been posted to it.
    void close() noexcept {
        {
            const Guard guard(lock_);
            is_ending_ = true;
            drop_timer();
        }
        drop_everything();
    }

private:
    void deliver_news(Locked locked, Entry& entry) noexcept {
        if (!entry.is_listed_ || is_ending_) return std::move(locked).unlock();
        unlist(entry);
        const Errc interruption = std::exchange(entry.news_.interruption, {});
        deliver(std::move(locked), [&] {
            if (interruption == Errc{}) return entry.post();
            entry.interrupt(interruption);
            let_rest(entry);
        });
    }

    void set_timer(TimePoint due) {
        timer_->expires_at(due);  // which cancels the last wait
        // Not through the timer's executor, which may be some handler's busy strand.
        timer_->async_wait(net::bind_executor(net::system_executor(), [this](const auto& aborted) {
            if (!aborted) expire();
        }));
        timer_due_ = due;
    }

    void drop_timer() noexcept {
        timer_.reset();
        timer_due_ = never;
    }

    void expire() {
        const TimePoint now = precise_now();
        Locked locked(lock_);
        while (limits_.gather_due(now) > 0) {
            auto& entry = static_cast<Entry&>(limits_.take_due());
            if (!entry.is_cancelled_) entry.news_.interruption = Errc::timed_out;
            deliver_news(std::move(locked), entry);
            locked = Locked(lock_);
        }
        const OnExit unlock([this] { lock_.unlock(); });
        limits_.next() == never || !timer_ ? drop_timer() : set_timer(limits_.next());
    }

    // The lock guards these too.
    bool is_abandoning_ = false;
    List<Pending, Pending> dropped_;
    Recycler memory_;
    std::optional<net::steady_timer> timer_;
    TimePoint timer_due_ = never;
    TimerQueue limits_;
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
