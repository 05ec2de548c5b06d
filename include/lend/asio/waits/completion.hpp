#pragma once

#include <exception>
#include <lend/asio/context/library.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

// How the end of a lend wait becomes a call to an Asio completion handler.

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// A handler needs some value beside an exception, so one that has no default goes in a `Result`.
template <class T>
using Delivered = std::conditional_t<std::is_void_v<T> || std::is_default_constructible_v<T>, T,
                                     typename WithErrors<T>::type>;

template <class T>
struct SignatureOf {
    using type = void(std::exception_ptr, T);
};

template <>
struct SignatureOf<void> {
    using type = void(std::exception_ptr);
};

template <Awaitable A>
using Signature = typename SignatureOf<Delivered<ValueOf<A>>>::type;

/// Asio may drop a result, as the loser of a race, without ever showing it to the caller.
template <class T>
void prepare_to_be_dropped([[maybe_unused]] T& result) noexcept {
    if constexpr (requires { pass_on_if_untouched(*result); }) {
        if (result) pass_on_if_untouched(*result);
    }
}

/// The arguments of a handler, which outlive the wait that they were taken from.
template <Description D>
class Completion {
    using T = Delivered<typename D::Value>;
    static constexpr bool is_revocable = Revocable<typename D::Operation>;
    static constexpr bool holds_errors =
        std::is_same_v<T, typename WithErrors<typename D::Value>::type>;

public:
    /// A grant whose wait was cancelled stays in `wait`, which passes it on when it is destroyed.
    template <class Wait>
    Completion(Wait& wait, bool is_finished, bool is_cancelled) noexcept
        : why_(is_cancelled ? Errc::cancelled : Errc::closed) {
        try {
            if (is_finished && !(is_cancelled && is_revocable)) {
                take(wait);
            } else if constexpr (holds_errors && std::derived_from<Wait, Chain>) {
                using Cause = CauseOf<typename D::Operation>;
                value_.emplace(fail(cut_short<typename T::error_type, Cause>(why_, wait.effect())));
            } else if (!holds_errors) {
                error_ = std::make_exception_ptr(NetError(net::error::operation_aborted));
            }
        } catch (...) {
            error_ = std::current_exception();
        }
    }

    template <class Handler>
    void call(Handler& handler) {
        if constexpr (std::is_void_v<T>) {
            std::move(handler)(std::move(error_));
        } else if (value_) {
            std::move(handler)(std::move(error_), std::move(*value_));
        } else if constexpr (holds_errors) {
            std::move(handler)(std::move(error_), T(fail(why_)));
        } else {
            std::move(handler)(std::move(error_), T());
        }
    }

private:
    template <class Wait>
    void take(Wait& wait) {
        if constexpr (std::is_void_v<T>) {
            wait.finish();
        } else {
            value_.emplace(wait.finish());
            if constexpr (is_revocable) prepare_to_be_dropped(*value_);
        }
    }

    std::exception_ptr error_;
    std::optional<Stored<T>> value_;
    Errc why_;
};

template <class Handler>
concept HasOwnAllocator =
    !std::is_same_v<net::associated_allocator_t<Handler>, std::allocator<void>>;

/// Has `executor` call `f` later, in memory from a handler's `allocator`. It is `asio::post` less
/// two copies of the executor, which cost as much as a whole acquire.
template <class Executor, class Allocator, class F>
void post_with(const Executor& executor, [[maybe_unused]] const Allocator& allocator, F&& f) {
    const auto later = net::require(executor, net::execution::blocking.never);
    if constexpr (std::is_same_v<Allocator, std::allocator<void>>) {
        execute_on(later, std::forward<F>(f));
    } else {
        execute_on(net::prefer(later, net::execution::allocator(allocator)), std::forward<F>(f));
    }
}

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
