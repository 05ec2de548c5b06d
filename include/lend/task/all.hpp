#pragma once

#include <lend/task/chain/combinators.hpp>
#include <lend/task/task.hpp>
#include <utility>
#include <vector>

namespace lend {

/// Runs the awaitables side by side and gives a tuple of their results; void is `std::monostate`.
/// The first exception cancels the others, and is rethrown when all have ended.
template <detail::Awaitable... As>
detail::TupleCombinator<false, detail::Described<As>...> all(As... awaitables) {
    return detail::TupleCombinator<false, detail::Described<As>...>(
        detail::describe(std::move(awaitables))...);
}

/// The same for a vector, giving a vector.
template <detail::Description D>
detail::VectorCombinator<D> all(std::vector<D> awaitables) {
    return detail::VectorCombinator<D>(std::move(awaitables));
}

/// Runs the awaitables until one finishes, cancels the others and waits for them to end.
/// Gives a tuple of optionals that holds every result that finished.
template <detail::Awaitable... As>
    requires(sizeof...(As) > 0)
detail::TupleCombinator<true, detail::Described<As>...> race(As... awaitables) {
    return detail::TupleCombinator<true, detail::Described<As>...>(
        detail::describe(std::move(awaitables))...);
}

}  // namespace lend
