#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <lend/asio/context/library.hpp>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/support/on_exit.hpp>
#include <memory>
#include <thread>
#include <utility>

namespace lend::detail::inline LEND_DETAIL_ASIO {

class Canceller;

/// Something of lend's that must let go of a context before that ends.
class Pending : public Link<Pending> {
public:
    /// A handler's wait in a queue, a task's call of an Asio coroutine, an `AsioExecutor`, the loop
    /// of a handler's wait for a task, and that wait.
    enum Kind : unsigned char { queued, call, home, guest, wait };

    /// On the thread that destroys the context.
    virtual void drop() noexcept = 0;

protected:
    explicit Pending(Kind kind) noexcept : kind_(kind) {}
    ~Pending() = default;

    /// Its handler's slot has been signalled. The lock is its registry's.
    virtual void on_signal(Locked locked, net::cancellation_type) noexcept {
        std::move(locked).unlock();
    }

    // The registry's lock guards these.
    bool is_listed_ = false;
    bool is_cancelled_ = false;

private:
    friend Canceller;
    friend class Registry;

    const Kind kind_;
    std::shared_ptr<Pending> self_;  // while it is listed, unless it has another owner
    Canceller* canceller_ = nullptr;
};

/// All that is pending on one context. It may outlive the context.
class Registry : public std::enable_shared_from_this<Registry> {
public:
    /// False if the context is ending.
    bool add(const std::shared_ptr<Pending>& pending) noexcept {
        const Guard guard(lock_);
        if (is_ending_) return false;
        pending->self_ = pending;
        list(*pending);
        return true;
    }

    /// Does nothing if `pending` was dropped. The caller keeps it alive.
    void remove(Pending& pending) noexcept {
        const Guard guard(lock_);
        if (pending.is_listed_) unlist(pending);
    }

    /// Has signals to `handler`'s slot reach `pending`, until `disconnect`.
    template <class Handler>
    void connect(Pending& pending, const Handler& handler) {
        auto slot = net::get_associated_cancellation_slot(handler);
        if (slot.is_connected()) slot.template emplace<Canceller>(shared_from_this(), pending);
    }

    /// Gives whether it was cancelled.
    bool disconnect(Pending& pending) noexcept {
        const Guard guard(lock_);
        return disconnect_locked(pending);
    }

    /// Unless the context is ending, calls `use`, during which it cannot end.
    template <std::invocable Use>
    void while_alive(Use use) {
        Locked locked(lock_);
        if (is_ending_) return std::move(locked).unlock();
        deliver(std::move(locked), std::move(use));
    }

protected:
    /// Unlocks, and calls `post`, which must finish before the context ends. A lock around it would
    /// not do: it may run the handler's allocator or an interruption, which may call lend.
    template <std::invocable Post>
    void deliver(Locked locked, Post post) {
        deliveries_.fetch_add(1, std::memory_order_relaxed);
        std::move(locked).unlock();
        const OnExit done([this] { deliveries_.fetch_sub(1, std::memory_order_release); });
        post();
    }

    /// Once `is_ending_`. In this order, since each kind may be waiting for those before it.
    void drop_everything() noexcept {
        const bool had_queued = drop_all(Pending::queued);
        while (deliveries_.load(std::memory_order_acquire) > 0) std::this_thread::yield();
        // A call that holds up nothing ends by itself, once Asio has destroyed its coroutine. But
        // a coroutine that waited in a queue may be destroyed first, and may wait for the call.
        if (had_queued || has_any(Pending::home) || has_any(Pending::wait)) drop_all(Pending::call);
        for (const auto kind : {Pending::home, Pending::guest, Pending::wait}) drop_all(kind);
    }

    // These three need the lock.

    void list(Pending& pending) noexcept {
        pending.is_listed_ = true;
        lists_[pending.kind_].push_back(pending);
    }

    std::shared_ptr<Pending> unlist(Pending& pending) noexcept {
        pending.is_listed_ = false;
        lists_[pending.kind_].remove(pending);
        return std::move(pending.self_);
    }

    static bool disconnect_locked(Pending& pending) noexcept;

    Lock lock_;  // guards the flag and the lists
    bool is_ending_ = false;

private:
    friend Canceller;

    [[nodiscard]] bool has_any(Pending::Kind kind) noexcept {
        const Guard guard(lock_);
        return !lists_[kind].empty();
    }

    /// True if there was any.
    bool drop_all(Pending::Kind kind) noexcept {
        for (bool had_any = false;; had_any = true) {
            Locked locked(lock_);
            if (lists_[kind].empty()) return std::move(locked).unlock(), had_any;
            Pending& pending = lists_[kind].front();
            const std::shared_ptr<Pending> kept = unlist(pending);
            std::move(locked).unlock();
            pending.drop();
        }
    }

    std::array<List<Pending, Pending>, Pending::wait + 1> lists_;
    std::atomic<int> deliveries_{0};
};

/// It stays in its slot, since clearing that could race with a signal from another thread.
class Canceller : Pinned {
public:
    Canceller(std::shared_ptr<Registry> registry, Pending& pending) noexcept
        : registry_(std::move(registry)), pending_(&pending) {
        pending.canceller_ = this;
    }

    ~Canceller() {
        const Guard guard(registry_->lock_);
        if (pending_ != nullptr) pending_->canceller_ = nullptr;
    }

    void operator()(net::cancellation_type type) const noexcept {
        // A copy, since the handler may run, and clear the slot, before this returns.
        const std::shared_ptr<Registry> registry = registry_;
        Locked locked(registry->lock_);
        if (pending_ == nullptr || type == net::cancellation_type::none)
            return std::move(locked).unlock();
        pending_->on_signal(std::move(locked), type);
    }

private:
    friend Registry;

    const std::shared_ptr<Registry> registry_;
    Pending* pending_;
};

inline bool Registry::disconnect_locked(Pending& pending) noexcept {
    if (Canceller* const canceller = std::exchange(pending.canceller_, nullptr))
        canceller->pending_ = nullptr;
    return pending.is_cancelled_;
}

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
