#pragma once

#include <exception>
#include <lend/asio/context/executor_cast.hpp>
#include <lend/asio/context/service.hpp>
#include <lend/asio/executor.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <type_traits>
#include <utility>

// Older versions of Asio find no coroutines in newer Clang; the rest of the adapter needs none.
#if defined(ASIO_HAS_CO_AWAIT) || defined(BOOST_ASIO_HAS_CO_AWAIT)

namespace lend {
namespace detail::inline LEND_DETAIL_ASIO {

/// The part of a call that must not outlive its context, so only Asio's handlers own it.
struct AsioSide {
    explicit AsioSide(net::any_io_executor its) noexcept : executor(std::move(its)) {}

    const net::any_io_executor executor;  // the coroutine's, which guards the rest
    net::cancellation_signal signal;
    bool over = false;
};

/// What a lend task and an Asio coroutine share. Either side may be the last.
template <class T>
struct AsioCall final : Pending {
    AsioCall() noexcept : Pending(Pending::call) {}

    /// Any thread. Only the first call counts.
    void wake_chain(bool giving_up) noexcept {
        const Guard guard(lock);
        if (chain == nullptr) return;
        given_up = giving_up;
        std::exchange(chain, nullptr)->wake();
    }

    void drop() noexcept override { wake_chain(true); }

    /// Any thread.
    void cancel() noexcept {
        if (!registry) return;
        registry->while_alive([this] {
            const std::shared_ptr<AsioSide> alive = side.lock();
            if (!alive) return;
            net::post(alive->executor, [alive] {
                if (!alive->over) alive->signal.emit(net::cancellation_type::terminal);
            });
        });
    }

    std::shared_ptr<Registry> registry;
    std::weak_ptr<AsioSide> side;

    // The coroutine's, unless it has woken the chain.
    std::optional<Stored<T>> value;
    std::exception_ptr error;

    Lock lock;
    Chain* chain = nullptr;
    bool given_up = false;
};

template <class T, class Executor>
net::awaitable<void, Executor> run_asio_call(std::shared_ptr<AsioCall<T>> call,
                                             net::awaitable<T, Executor> awaitable) {
    if constexpr (std::is_void_v<T>) {
        co_await std::move(awaitable);
        call->value.emplace();
    } else {
        call->value.emplace(co_await std::move(awaitable));
    }
}

/// Whether a coroutine's value is only the error that cancelling it has caused. If that says that
/// the outcome is unknown, `chain` is told so.
template <class T>
[[nodiscard]] bool tells_of_cancel([[maybe_unused]] const T& value, [[maybe_unused]] Chain& chain) {
    using NetCode = std::remove_cvref_t<decltype(std::declval<NetError>().code())>;
    if constexpr (std::is_same_v<T, NetCode> || std::is_same_v<T, std::error_code>) {
        const std::error_code code = value;
        return code == Errc::cancelled || code == std::errc::operation_canceled;
    } else if constexpr (requires { value.has_value(), value.error(); }) {
        return !value.has_value() && tells_of_cancel(value.error(), chain);
    } else if constexpr (requires { value.code(); }) {
        if (!tells_of_cancel(value.code(), chain)) return false;
        if constexpr (requires { value.is_outcome_unknown(); }) {
            if (value.is_outcome_unknown()) chain.note_effect("work");
        }
        return true;
    } else {
        return false;
    }
}

/// What a coroutine that needs an `Executor` runs on: a new strand of `given` if its type allows.
template <class Executor>
[[nodiscard]] Executor executor_for_coroutine(const net::any_io_executor& given) {
    if (!given) {
        throw std::logic_error(
            "lend: an asio::awaitable needs an AsioExecutor to run on: make one the pool's home, "
            "or write lend::from_asio(executor, awaitable)");
    }
    if constexpr (std::is_same_v<Executor, net::any_io_executor>) {
        return net::strand<net::any_io_executor>(given);
    } else {
        if (std::optional<Executor> same = executor_as<Executor>(given)) return std::move(*same);
        throw std::logic_error(
            "lend: this asio::awaitable needs another type of executor: write "
            "lend::from_asio(executor, awaitable) with one of that type");
    }
}

/// Given no executor, it takes that of the `AsioExecutor` on which it is awaited.
template <class T, class Executor>
class [[nodiscard("await it")]] FromAsio : public Modifiers<FromAsio<T, Executor>> {
    using Call = AsioCall<T>;

public:
    using Value = T;

    class Operation final : Wait, Resident {
    public:
        explicit Operation(FromAsio&& from)
            : call_(std::make_shared<Call>()),
              executor_(std::move(from.executor_)),
              kept_(std::move(from.kept_)),
              awaitable_(std::move(from.awaitable_)) {}

        Step start(Chain& chain) noexcept {
            loop_ = &chain.loop();
            call_->given_up = loop_->outside_is_gone;
            if (call_->given_up) return Step::proceed;
            call_->chain = &chain;
            chain.count_foreign_wait(1);
            static_cast<void>(loop_->admit(*this));
            try {
                spawn();
            } catch (...) {
                call_->error = std::current_exception();
                call_->wake_chain(false);
            }
            // The coroutine may have begun on this stack, and cancelled the chain.
            if (chain.cancelled()) call_->cancel();
            return chain.suspend(*this);
        }

        T finish() {
            if (!call_->given_up && call_->error) std::rethrow_exception(call_->error);
            if (call_->given_up || !call_->value) {
                throw std::system_error(Errc::closed, "lend::from_asio: the context ended");
            }
            if constexpr (!std::is_void_v<T>) return std::move(*call_->value);
        }

    private:
        /// Wakes the chain when it is called, or when a context that ends destroys it uncalled.
        class Waker {
        public:
            Waker(std::shared_ptr<Call> call, std::shared_ptr<AsioSide> side,
                  std::shared_ptr<const void> kept) noexcept
                : call_(std::move(call)), side_(std::move(side)), kept_(std::move(kept)) {}
            Waker(Waker&&) noexcept = default;
            Waker& operator=(Waker&&) = delete;

            ~Waker() {
                if (!call_) return;
                kept_ = nullptr;
                call_->registry->remove(*call_);
                call_->wake_chain(false);
            }

            void operator()(std::exception_ptr error) noexcept {
                call_->error = std::move(error);
                side_->over = true;
                kept_ = nullptr;
                call_->wake_chain(false);
            }

        private:
            std::shared_ptr<Call> call_;
            std::shared_ptr<AsioSide> side_;
            std::shared_ptr<const void> kept_;
        };

        void spawn() {
            const auto executor = executor_for_coroutine<Executor>(
                executor_ ? std::exchange(executor_, nullptr) : asio_executor_of(*loop_));
            call_->registry = PendingService::registry_of(executor);
            const auto side = std::make_shared<AsioSide>(executor);
            call_->side = side;
            Waker waker(call_, side, std::move(kept_));
            if (!call_->registry->add(call_)) return;
            net::co_spawn(executor, run_asio_call(call_, std::move(awaitable_)),
                          net::bind_cancellation_slot(side->signal.slot(), std::move(waker)));
        }

        void cancel(Cancellation&) noexcept override { call_->cancel(); }

        bool leave(Ending) noexcept override {
            if (!loop_->outside_is_gone) return false;
            call_->cancel();  // in case the context runs on
            call_->wake_chain(true);
            return true;
        }

        Step woken(Chain& chain) noexcept override {
            chain.count_foreign_wait(-1);
            loop_->release(*this);
            // Once cancelled, what it throws is how it stops: `a || b` and `value()` each have an
            // exception of their own for that.
            const bool is_unwound = chain.cancelled() && (call_->given_up || !call_->value ||
                                                          tells_of_cancel(*call_->value, chain));
            return is_unwound ? Step::unwind : Step::proceed;
        }

        std::shared_ptr<Call> call_;
        net::any_io_executor executor_;
        std::shared_ptr<const void> kept_;
        net::awaitable<T, Executor> awaitable_;
        Loop* loop_ = nullptr;
    };

    FromAsio(net::any_io_executor executor, net::awaitable<T, Executor> awaitable) noexcept
        : executor_(std::move(executor)), awaitable_(std::move(awaitable)) {}

    /// Only Asio can destroy the coroutine, and after `io.stop()` it does so later than its task
    /// ends. `pin` lives until then.
    void keep(std::shared_ptr<const void> pin) noexcept { kept_ = std::move(pin); }

private:
    std::shared_ptr<const void> kept_;
    net::any_io_executor executor_;
    net::awaitable<T, Executor> awaitable_;
};

}  // namespace detail::inline LEND_DETAIL_ASIO

template <class T, class Executor>
struct detail::Adapter<detail::net::awaitable<T, Executor>> {
    [[nodiscard]] static FromAsio<T, Executor> describe(net::awaitable<T, Executor> awaitable) {
        return {nullptr, std::move(awaitable)};
    }
};

inline namespace LEND_DETAIL_ASIO {

/// Awaits an Asio coroutine from a lend task. It runs on a strand of `executor`, or if its type
/// allows no strand, on `executor`. Cancelling the task cancels it (terminal) and waits for its
/// end.
template <class T, class Executor = detail::net::any_io_executor>
detail::FromAsio<T, Executor> from_asio(detail::net::any_io_executor executor,
                                        detail::net::awaitable<T, Executor> awaitable) {
    return {std::move(executor), std::move(awaitable)};
}

}  // namespace LEND_DETAIL_ASIO
}  // namespace lend

#endif
