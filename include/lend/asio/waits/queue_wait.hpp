#pragma once

#include <lend/asio/context/service.hpp>
#include <lend/asio/context/wait_table.hpp>
#include <lend/asio/waits/completion.hpp>
#include <lend/task/queue/waiter.hpp>
#include <memory>
#include <new>
#include <utility>

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// A handler's wait in a queue, which goes on only on the handler's executor. See wait_table.hpp.
template <Description D, class Handler, class Executor>
class QueueWait final : WaitTable::Entry {
    using Allocator = net::associated_allocator_t<Handler>;
    using Traits = typename std::allocator_traits<Allocator>::template rebind_traits<QueueWait>;
    static constexpr bool is_recycled =
        !HasOwnAllocator<Handler> && alignof(Handler) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__ &&
        alignof(typename D::Operation) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__;

public:
    static void start(D&& description, Handler&& handler, const Executor& executor) {
        WaitTable& table = *PendingService::registry_of(executor);
        const Allocator allocator = net::get_associated_allocator(handler);
        void* const memory = allocate(table, allocator);
        QueueWait* wait = nullptr;
        try {
            wait = new (memory) QueueWait(table, std::move(description), executor, handler);
        } catch (...) {
            deallocate(table, allocator, memory);
            throw;
        }
        wait->enter(Owner(wait));
    }

private:
    struct Abandon {
        void operator()(QueueWait* wait) const noexcept { wait->table.abandon(*wait); }
    };
    using Owner = std::unique_ptr<QueueWait, Abandon>;

    QueueWait(WaitTable& its_table, D&& description, const Executor& executor, Handler& handler)
        : Entry(its_table),
          operation_(std::move(description)),
          executor_(tracked(executor)),
          handler_(std::move(handler)) {}
    ~QueueWait() = default;

    void enter(Owner self) {
        table.connect(*this, handler_);
        TimePoint due = never;
        awaits_wake_ = !operation_.enter(nullptr) && operation_.listen(*this, due);
        if (!awaits_wake_) return self.release()->post();
        if (due != never) table.limit(*this, due, executor_);
        table.let_rest(*self.release());
    }

    void post() noexcept override {
        post_with(executor_, net::get_associated_allocator(handler_),
                  [self = Owner(this)]() mutable { self.release()->go_on(); });
    }

    void go_on() {
        while (awaits_wake_) {
            const WaitTable::News news = table.take_news_or_rest(*this);
            if (!news) return;
            if (news.interruption != Errc{}) interrupt(news.interruption);
            if (news.is_woken) awaits_wake_ = !operation_.waiter().is_done_after_wake();
        }
        Completion<D> completion(operation_, true, table.forget(*this));
        Handler handler = destroy();
        completion.call(handler);
    }

    void interrupt(Errc why) noexcept override { operation_.waiter().interrupt(why); }

    /// Destroys the handler uncalled.
    void drop() noexcept override {
        if (awaits_wake_) {
            interrupt(Errc::cancelled);
            table.await_wake(*this);
        }
        table.forget(*this);
        static_cast<void>(destroy());
    }

    /// The handler outlives the memory, which it may own.
    [[nodiscard]] Handler destroy() noexcept {
        Handler handler(std::move(handler_));
        WaitTable& its_table = table;
        this->~QueueWait();
        deallocate(its_table, net::get_associated_allocator(handler), this);
        return handler;
    }

    [[nodiscard]] static void* allocate(WaitTable& from, const Allocator& allocator) {
        if constexpr (is_recycled) return from.allocate(sizeof(QueueWait));
        typename Traits::allocator_type rebound(allocator);
        return Traits::allocate(rebound, 1);
    }

    static void deallocate(WaitTable& to, const Allocator& allocator, void* memory) noexcept {
        if constexpr (is_recycled) return to.deallocate(memory, sizeof(QueueWait));
        typename Traits::allocator_type rebound(allocator);
        Traits::deallocate(rebound, static_cast<QueueWait*>(memory), 1);
    }

    typename D::Operation operation_;
    Tracked<Executor> executor_;
    Handler handler_;
    bool awaits_wake_ = false;  // one is still to come, or to be acted on
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
