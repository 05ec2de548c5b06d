#pragma once

#include <array>
#include <concepts>
#include <lend/asio/context/deliveries.hpp>
#include <lend/asio/context/library.hpp>
#include <lend/asio/context/wait_table.hpp>
#include <lend/base/config.hpp>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/platform/platform.hpp>
#include <memory>
#include <utility>

#if !LEND_PORTABLE
#include <lend/asio/context/context_poller.hpp>
#endif

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// Something of lend's that must let go of a context before that ends.
class Pending : public Link<Pending> {
public:
    /// A task's call of an Asio coroutine, an `AsioExecutor`, the loop of a handler's wait for a
    /// task, and that wait.
    enum Kind : unsigned char { call, home, guest, wait };

    /// On the thread that destroys the context.
    virtual void drop() noexcept = 0;

protected:
    explicit Pending(Kind kind) noexcept : kind_(kind) {}
    ~Pending() = default;

private:
    friend class Registry;
    const Kind kind_;
    std::shared_ptr<Pending> listed_;  // itself
};

/// All that is pending on one context. It may outlive the context.
class Registry {
public:
    /// False if the context is ending.
    bool add(std::shared_ptr<Pending> pending) noexcept {
        const Guard guard(lock_);
        if (ending_) return false;
        Pending& item = *pending;
        item.listed_ = std::move(pending);
        lists_[item.kind_].push_back(item);
        return true;
    }

    /// Does nothing if `pending` was dropped. The caller keeps it alive.
    void remove(Pending& pending) noexcept {
        const Guard guard(lock_);
        if (std::exchange(pending.listed_, nullptr)) lists_[pending.kind_].remove(pending);
    }

    /// Unless the context is ending, calls `use`, during which it cannot end.
    template <std::invocable Use>
    void while_alive(Use use) {
        Locked locked(lock_);
        if (ending_) return std::move(locked).unlock();
        deliveries_.make(std::move(locked), std::move(use));
    }

    /// Nothing is added or posted afterwards. True if a home or a wait is still there.
    [[nodiscard]] bool close() noexcept {
        Locked locked(lock_);
        ending_ = true;
        std::move(locked).unlock();
        deliveries_.await_all();
        const Guard guard(lock_);
        return !lists_[Pending::home].empty() || !lists_[Pending::wait].empty();
    }

    void drop_all(Pending::Kind kind) noexcept {
        while (const std::shared_ptr<Pending> pending = take_first(kind)) pending->drop();
    }

private:
    [[nodiscard]] std::shared_ptr<Pending> take_first(Pending::Kind kind) noexcept {
        const Guard guard(lock_);
        return lists_[kind].empty() ? nullptr : std::move(lists_[kind].pop_front().listed_);
    }

    Deliveries deliveries_;

    Lock lock_;  // guards all below
    std::array<List<Pending, Pending>, 4> lists_;
    bool ending_ = false;
};

/// A context that ends destroys the handlers of its own operations. This does the same for ours, so
/// that a pool or a task which outlives it never touches it.
class PendingService final : public net::execution_context::service {
public:
    // Asio tells services apart by this name.
    using key_type = PendingService;
    LEND_DETAIL_SHARED static inline net::execution_context::id id;

    /// Services end newest first. This one must end before the strands do, since a post from
    /// another thread that meets their end can be lost with its handler.
    explicit PendingService(net::execution_context& context) : service(context) {
        static_cast<void>(net::use_service<net::detail::strand_executor_service>(context));
    }

    template <class Executor>
    [[nodiscard]] static std::shared_ptr<Registry> registry_of(const Executor& executor) {
        return of(executor).registry_;
    }

    template <class Executor>
    [[nodiscard]] static WaitTable& waits_of(const Executor& executor) {
        return *of(executor).waits_;
    }

#if !LEND_PORTABLE
    /// It is made on first need: with a descriptor, a context makes a system call between handlers.
    [[nodiscard]] static std::shared_ptr<ContextPoller> poller_of(
        const net::any_io_executor& executor) {
        PendingService& service = of(executor);
        const Guard guard(service.poller_lock_);
        if (!service.poller_) service.poller_ = std::make_shared<ContextPoller>(executor);
        return service.poller_;
    }
#endif

private:
    template <class Executor>
    [[nodiscard]] static PendingService& of(const Executor& executor) {
        net::execution_context& context = net::query(executor, net::execution::context);
        return net::use_service<PendingService>(context);
    }

    /// In this order, since each may be waiting for those before it.
    void shutdown() override {
#if !LEND_PORTABLE
        if (const Guard guard(poller_lock_); poller_) poller_->leave_context();
#endif
        const bool had_queue_waits = waits_->abandon_all();
        // A call that holds up nothing ends by itself, once Asio has destroyed its coroutine. But
        // a coroutine that waited in a queue may be destroyed first, and may wait for the call.
        if (registry_->close() || had_queue_waits) registry_->drop_all(Pending::call);
        registry_->drop_all(Pending::home);
        registry_->drop_all(Pending::guest);
        registry_->drop_all(Pending::wait);
    }

    const std::shared_ptr<WaitTable> waits_ = std::make_shared<WaitTable>();
    const std::shared_ptr<Registry> registry_ = std::make_shared<Registry>();
#if !LEND_PORTABLE
    Lock poller_lock_;
    std::shared_ptr<ContextPoller> poller_;
#endif
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
