#pragma once

#include <exception>
#include <lend/asio/context/library.hpp>
#include <lend/asio/context/service.hpp>
#include <lend/task/loop/hosted_loop.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// A loop that takes its turns on a strand of an Asio executor, and waits for its timers and I/O on
/// that context. It ends when it is destroyed, or when its context is.
class AsioLoop : public HostedLoop {
public:
    AsioLoop(const net::any_io_executor& executor, bool guest)
        : context_(net::query(executor, net::execution::context)),
          link_(std::make_shared<Link>(*this, executor)),
          end_(std::make_shared<End>(*this, guest ? Pending::guest : Pending::home)),
          registry_(PendingService::registry_of(executor)) {
        is_guest = guest;
        registry_->add(end_);
    }

    ~AsioLoop() override { leave_context(); }

protected:
    void leave_context() noexcept {
        end_->drop();
        registry_->remove(*end_);  // only now, so that a context which ends meanwhile waits
    }

private:
    [[nodiscard]] const void* host(const void* kind) const noexcept override {
        return kind == &PendingService::id && link_ ? &link_->inner : nullptr;
    }

    [[nodiscard]] bool has_stopped_host() const noexcept override {
        using Queue = net::detail::io_context_impl;  // a `thread_pool` has one too
        return net::has_service<Queue>(context_) && net::use_service<Queue>(context_).stopped();
    }

#if !LEND_PORTABLE
    [[nodiscard]] Poller* poller() noexcept override try {
        if (outside_is_gone) return nullptr;
        if (!poller_) poller_ = PendingService::poller_of(link_->inner);
        return poller_.get();
    } catch (const std::exception&) {
        return nullptr;
    }

    bool poll_for_host() noexcept override {
        if (poller_) poller_->poll({});
        return poller_ && poller_->busy();
    }

    std::shared_ptr<ContextPoller> poller_;
#endif

    /// The destructor and the context may both come to end it, on two threads. The later one waits.
    struct End final : Pending {
        End(AsioLoop& its_owner, Kind kind) noexcept : Pending(kind), owner(&its_owner) {}

        void drop() noexcept override {
            if (this_threads_loop() == owner)
                die("an AsioExecutor cannot be destroyed by its own task");
            const std::lock_guard guard(mutex);  // `call_once` would make a system call
            if (!std::exchange(has_ended, true)) owner->end();
        }

        AsioLoop* const owner;
        std::mutex mutex;
        bool has_ended = false;
    };

    /// What Asio's handlers hold, since they may outlive the executor.
    struct Link {
        Link(AsioLoop& its_owner, const net::any_io_executor& executor)
            : inner(executor), strand(executor), owner(&its_owner) {}

        const net::any_io_executor inner;
        const net::strand<net::any_io_executor> strand;
        std::mutex mutex;  // keeps the destructor out of a turn; the strand keeps turns apart
        // Made on first need: with a timer, a context makes a system call between its handlers.
        std::optional<net::steady_timer> timer;
        net::any_io_executor work;
        TimePoint timer_due = never;
        AsioLoop* owner;
    };

    /// Finishes what is left on this thread, giving up on what only the context could finish.
    void end() noexcept {
        {
            const std::lock_guard guard(link_->mutex);
            link_->owner = nullptr;
            link_->timer.reset();
            link_->work = nullptr;
        }
        end_turns();
        link_.reset();
    }

    static void turn(Link& link) {
        const std::lock_guard guard(link.mutex);
        if (link.owner != nullptr && !link.owner->take_turn())
            die("an Asio context was run from inside a task's destructor");
    }

    /// Never at once: a task that polls the context would have a turn begin inside its own.
    static void post_turn(const std::shared_ptr<Link>& link) {
        net::post(link->strand, [link] { turn(*link); });
    }

    void ask_for_turn() noexcept override { post_turn(link_); }

    void turn_ended(TimePoint due, bool has_work) override {
        if (!has_work) {
            link_->work = nullptr;
        } else if (!link_->work) {
            link_->work = tracked(link_->inner);
        }
        if (std::exchange(link_->timer_due, due) == due) return;
        if (!link_->timer) link_->timer.emplace(link_->strand);
        link_->timer->expires_at(due);  // which cancels the last wait
        if (due == never) return;
        link_->timer->async_wait([link = link_](const auto& aborted) {
            if (!aborted) post_turn(link);
        });
    }

    net::execution_context& context_;
    std::shared_ptr<Link> link_;  // null once it has ended
    const std::shared_ptr<End> end_;
    const std::shared_ptr<Registry> registry_;
};

/// The executor that `loop` was made from. Empty unless that is an `AsioLoop`.
[[nodiscard]] inline net::any_io_executor asio_executor_of(const Loop& loop) {
    const void* const host = loop.host(&PendingService::id);
    return host != nullptr ? *static_cast<const net::any_io_executor*>(host) : nullptr;
}

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
