#pragma once

#include <lend/asio/context/loop.hpp>
#include <lend/asio/context/service.hpp>
#include <lend/asio/waits/completion.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <lend/task/loop/pick.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// An executor that can be posted to, and whose context can be told when it ends.
template <class Executor>
concept IoExecutor = std::is_convertible_v<Executor, net::any_io_executor>;

/// A handler's wait that needs a loop, as any task does. It gets one of its own, on the handler's
/// executor. `Executor` is `Nothing` for a handler that has none.
template <Description D, class Handler, class Executor>
class BridgedWait final : public Bridge<D>,
                          public Pending,
                          public std::enable_shared_from_this<BridgedWait<D, Handler, Executor>> {
    static constexpr bool has_executor = !std::is_same_v<Executor, Nothing>;
    // The executor of an `any_completion_handler` can only be dispatched to.
    static constexpr bool can_post =
        has_executor && net::can_require<Executor, net::execution::blocking_t::never_t>::value;

public:
    BridgedWait(D&& description, Handler&& handler, const Executor& executor)
        : Bridge<D>(std::move(description)),
          Pending(Pending::wait),
          held_(std::in_place, std::move(handler), executor),
          registry_(registry_for(executor)) {}

    ~BridgedWait() { registry_->disconnect(*this); }

    static void start(D&& description, Handler&& handler, const Executor& executor) {
        const auto self =
            std::make_shared<BridgedWait>(std::move(description), std::move(handler), executor);
        self->registry_->connect(*self, self->held_->handler);
        if (!self->registry_->add(self)) return;
        Loop* loop = this_threads_loop();
        if (loop != nullptr && (loop->is_hosted || loop->is_simulated)) loop = nullptr;
        if constexpr (IoExecutor<Executor>) loop = &loop_of(self->guest_.emplace(executor, true));
        // With no executor to post to, even a result that is ready must come later, from a loop.
        if (Bridge<D>::start(self, loop, !can_post)) {
            self->deliver();
        }
    }

private:
    struct Held {
        Held(Handler&& its_handler, const Executor& its_executor)
            : handler(std::move(its_handler)), executor(tracked(its_executor)) {}

        Handler handler;
        Tracked<Executor> executor;
    };

    /// With no context whose end it can hear of, it gets one of its own, which never ends.
    static std::shared_ptr<Registry> registry_for([[maybe_unused]] const Executor& executor) {
        if constexpr (can_post && net::can_query<Executor, net::execution::context_t>::value)
            return PendingService::registry_of(executor);
        return std::make_shared<Registry>();
    }

    void on_signal(Locked locked, net::cancellation_type type) noexcept override {
        // Only a wait in a queue leaves no trace, as the milder kinds of cancellation ask.
        const bool is_honoured =
            Queued<typename D::Operation> || !!(type & net::cancellation_type::terminal);
        const auto self = is_honoured ? this->weak_from_this().lock() : nullptr;
        if (self) is_cancelled_ = true;
        std::move(locked).unlock();
        if (self) this->interrupt();
    }

    void deliver() noexcept override {
        const auto self = this->shared_from_this();
        // If the context is ending, this stays listed and is dropped.
        registry_->while_alive([&] {
            registry_->remove(*this);
            [[maybe_unused]] const auto allocator = net::get_associated_allocator(held_->handler);
            auto completion = [self, handler = std::move(held_->handler)]() mutable {
                self->complete(handler);
            };
            if constexpr (can_post) {
                post_with(held_->executor, allocator, std::move(completion));
            } else if constexpr (has_executor) {
                execute_on(held_->executor, std::move(completion));
            } else {
                completion();
            }
            held_.reset();
        });
    }

    void drop() noexcept override {
        this->withdraw();
        if (this->is_over()) this->reset();  // its result may hold objects of the context
        held_.reset();
    }

    void complete(Handler& handler) {
        Completion<D> completion(*this, this->finished(), registry_->disconnect(*this));
        this->reset();
        guest_.reset();  // here, since its last turn may hold the last reference to this
        completion.call(handler);
    }

    std::optional<Held> held_;
    std::optional<AsioLoop> guest_;
    const std::shared_ptr<Registry> registry_;
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
