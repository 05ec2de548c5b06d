#pragma once

#include <lend/asio/context/library.hpp>
#include <optional>
#include <type_traits>

// Finds the executor behind one whose type has been erased.

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// Null unless `erased` holds exactly an `Executor`. Older versions of `target` do not check.
template <class Executor, class Erased>
[[nodiscard]] const Executor* target_of(const Erased& erased) noexcept {
    if constexpr (requires { erased.target_type().name(); }) {
#ifdef __cpp_rtti
        if (erased.target_type() == typeid(Executor)) return erased.template target<Executor>();
#endif
    }
    return nullptr;
}

/// The first of `Kinds` that `erased` holds, be it bare or with its work tracked.
template <class... Kinds, class Erased>
[[nodiscard]] net::any_io_executor first_target_of(const Erased& erased) {
    net::any_io_executor found;
    const auto is_found = [&found](const auto* target) {
        if (target != nullptr) found = *target;
        return target != nullptr;
    };
    static_cast<void>(
        ((is_found(target_of<Kinds>(erased)) || is_found(target_of<Tracked<Kinds>>(erased))) ||
         ...));
    return found;
}

/// The executor of an `any_completion_handler` does not tell its context. This finds it for Asio's
/// own executors and their strands, and is empty for any other.
template <class Erased>
[[nodiscard]] net::any_io_executor io_executor_of(const Erased& erased) {
    using Io = net::io_context::executor_type;
    using Threads = net::thread_pool::executor_type;
    return first_target_of<Io, net::strand<Io>, net::strand<net::any_io_executor>,
                           net::any_io_executor, Threads, net::strand<Threads>>(erased);
}

/// `executor` as a `Wanted`, or on a new strand if that is wanted. Nothing if it is of another
/// type.
template <class Wanted>
[[nodiscard]] std::optional<Wanted> executor_as(const net::any_io_executor& executor) {
    if constexpr (std::is_same_v<Wanted, net::any_io_executor>) {
        return executor;
    } else {
        if (const Wanted* const same = target_of<Wanted>(executor)) return *same;
        if (const auto* const strand = target_of<net::strand<Wanted>>(executor))
            return strand->get_inner_executor();
        if constexpr (requires { typename Wanted::inner_executor_type; }) {
            const auto inner = executor_as<typename Wanted::inner_executor_type>(executor);
            if (inner) return Wanted(*inner);
        }
        return std::nullopt;
    }
}

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
