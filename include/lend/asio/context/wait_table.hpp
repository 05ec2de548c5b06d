#pragma once

#include <lend/asio/context/deliveries.hpp>
#include <lend/asio/context/library.hpp>
#include <lend/base/containers/recycler.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/task/loop/loop.hpp>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

// An Asio handler that waits in one of lend's queues needs no lend executor. Its wait rests in its
// context's table until there is news for it. A wake from the queue takes it and posts it to the
// handler's executor, where it goes on. Its limit or a cancellation takes it and interrupts it,
// which brings about a wake. So a wait has one owner at a time, and news for a wait that is not
// resting only leaves a mark for that owner.

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// The waits of one context, with one timer for all their limits. It may outlive the context.
class WaitTable : public std::enable_shared_from_this<WaitTable> {
public:
    class Canceller;

    struct News {
        bool is_woken = false;
        Errc interruption{};

        explicit operator bool() const noexcept { return is_woken || interruption != Errc{}; }
    };

    /// It is run when its waiter is woken.
    class Entry : public Work, public Link<Entry>, public Deadlined {
    public:
        /// For its owner: has the handler's executor go on with it.
        virtual void post() noexcept = 0;
        /// For its owner: has it leave its queue.
        virtual void interrupt(Errc why) noexcept = 0;
        /// For its owner: ends it, and destroys the handler uncalled.
        virtual void abandon() noexcept = 0;

    protected:
        explicit Entry(WaitTable& its_table) noexcept : table(its_table) {}
        ~Entry() = default;

        /// Once it has been removed.
        [[nodiscard]] bool is_cancelled() const noexcept { return is_cancelled_; }

        WaitTable& table;

    private:
        friend WaitTable;

        void run() noexcept final {
            Locked locked(table.lock_);
            news_.is_woken = true;
            table.deliver_news(std::move(locked), *this);
        }

        // The table's lock guards these.
        Canceller* canceller_ = nullptr;
        News news_;
        bool is_resting_ = false;
        bool is_cancelled_ = false;
    };

    /// It stays in its slot, since clearing that could race with a signal from another thread.
    class Canceller {
    public:
        explicit Canceller(Entry& entry) noexcept
            : table_(entry.table.shared_from_this()), entry_(&entry) {
            entry.canceller_ = this;
        }
        Canceller(const Canceller&) = delete;
        Canceller& operator=(const Canceller&) = delete;

        ~Canceller() {
            const Guard guard(table_->lock_);
            if (entry_ != nullptr) entry_->canceller_ = nullptr;
        }

        /// A wait in a queue leaves no trace, so it honours every kind of cancellation.
        void operator()(net::cancellation_type type) const noexcept {
            // A copy, since the handler may run, and clear the slot, before this returns.
            const std::shared_ptr<WaitTable> table = table_;
            Locked locked(table->lock_);
            if (entry_ == nullptr || type == net::cancellation_type::none)
                return std::move(locked).unlock();
            entry_->is_cancelled_ = true;
            entry_->news_.interruption = Errc::cancelled;
            table->deliver_news(std::move(locked), *entry_);
        }

    private:
        friend WaitTable;
        const std::shared_ptr<WaitTable> table_;
        Entry* entry_;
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
        if (!entry.news_) rest(entry);
        return std::exchange(entry.news_, {});
    }

    /// The same, but any news is left for the handler's executor.
    void let_rest(Entry& entry) noexcept {
        Locked locked(lock_);
        if (is_ending_) {
            std::move(locked).unlock();
            return entry.abandon();
        }
        rest(entry);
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

    /// No news reaches it afterwards.
    void remove(Entry& entry) noexcept {
        const Guard guard(lock_);
        if (Canceller* const canceller = std::exchange(entry.canceller_, nullptr))
            canceller->entry_ = nullptr;
        limits_.remove(entry);
        // A timer that nobody needs would keep the context running.
        if (timer_ && limits_.next() == never) drop_timer();
    }

    /// For an entry whose post was destroyed unrun. Ending it may pass a grant to the next, whose
    /// post meets the same fate, so they take turns and do not nest.
    void abandon(Entry& entry) noexcept {
        Locked locked(lock_);
        dropped_.push_back(entry);
        if (std::exchange(is_abandoning_, true)) return std::move(locked).unlock();
        while (!dropped_.empty()) {
            Entry& next = dropped_.pop_front();
            std::move(locked).unlock();
            next.abandon();
            locked = Locked(lock_);
        }
        is_abandoning_ = false;
        std::move(locked).unlock();
    }

    /// When the context ends. It destroys by itself the entries that have been posted to it. True
    /// if any was resting.
    [[nodiscard]] bool abandon_all() noexcept {
        Locked locked(lock_);
        is_ending_ = true;
        drop_timer();
        const bool had_any = !resting_.empty();
        while (!resting_.empty()) {
            Entry& entry = take(resting_.front());
            std::move(locked).unlock();
            entry.abandon();
            locked = Locked(lock_);
        }
        std::move(locked).unlock();
        deliveries_.await_all();
        return had_any;
    }

private:
    void rest(Entry& entry) noexcept {
        entry.is_resting_ = true;
        resting_.push_back(entry);
    }

    Entry& take(Entry& entry) noexcept {
        entry.is_resting_ = false;
        resting_.remove(entry);
        return entry;
    }

    void deliver_news(Locked locked, Entry& entry) noexcept {
        if (!entry.is_resting_ || is_ending_) return std::move(locked).unlock();
        take(entry);
        const Errc interruption = std::exchange(entry.news_.interruption, {});
        deliveries_.make(std::move(locked), [&] {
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

    Deliveries deliveries_;

    Lock lock_;  // guards all below
    bool is_ending_ = false;
    bool is_abandoning_ = false;
    List<Entry, Entry> resting_;
    List<Entry, Entry> dropped_;
    Recycler memory_;
    std::optional<net::steady_timer> timer_;
    TimePoint timer_due_ = never;
    TimerQueue limits_;
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
