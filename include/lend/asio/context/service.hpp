#pragma once

#include <lend/asio/context/library.hpp>
#include <lend/asio/context/wait_table.hpp>
#include <lend/base/config.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/platform/platform.hpp>
#include <memory>

#if !LEND_PORTABLE
#include <lend/asio/context/context_poller.hpp>
#endif

namespace lend::detail::inline LEND_DETAIL_ASIO {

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
    [[nodiscard]] static const std::shared_ptr<WaitTable>& registry_of(const Executor& executor) {
        return of(executor).registry_;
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

    void shutdown() override {
#if !LEND_PORTABLE
        if (const Guard guard(poller_lock_); poller_) poller_->leave_context();
#endif
        registry_->close();
    }

    const std::shared_ptr<WaitTable> registry_ = std::make_shared<WaitTable>();
#if !LEND_PORTABLE
    Lock poller_lock_;
    std::shared_ptr<ContextPoller> poller_;
#endif
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
