#pragma once

#include <concepts>
#include <cstddef>
#include <lend/task/queue/signal.hpp>
#include <lend/task/scope.hpp>
#include <optional>
#include <set>
#include <utility>

namespace lend::detail {

/// Tries several ways to one end, as RFC 8305 has it: the next begins when one fails, or after a
/// head start beside those that are still silent, and the first to succeed wins. An error that
/// says that it `is_final` rules out the ways after its own.
template <class T, class E>
class Staggered {
public:
    /// `attempt(i)` gives the task of each `i` below `count`, which is at least 1. `merge` makes
    /// one error of two, the earlier first.
    template <std::invocable<std::size_t> Attempt>
    static Task<Result<T, E>> run(std::size_t count, Duration head_start, const Attempt& attempt,
                                  E (*merge)(const E&, const E&)) {
        Staggered self(count, merge);
        co_await scope([&](Scope& attempts) -> Task<> {
            for (std::size_t i = 0; i < self.count_; ++i) {
                self.ended_.lower();
                self.running_.insert(i);
                attempts.spawn(self.follow(i, attempt(i), attempts));
                if (i + 1 == count) break;
                static_cast<void>(co_await self.ended_.raised().within(head_start));
            }
        });
        co_return std::move(*self.outcome_);
    }

private:
    Staggered(std::size_t count, E (*merge)(const E&, const E&)) noexcept
        : count_(count), merge_(merge) {}

    Task<> follow(std::size_t index, Task<Result<T, E>> attempt, Scope& attempts) {
        auto result = co_await std::move(attempt);
        running_.erase(index);
        if (index >= count_) co_return;
        if (result) count_ = 0;
        if constexpr (requires { result.error().is_final; }) {
            if (!result && result.error().is_final) count_ = index;
        }
        if (!result && outcome_) result = fail(merge_(outcome_->error(), result.error()));
        outcome_.emplace(std::move(result));
        if (!running_.empty() && *running_.begin() >= count_) attempts.cancel();
        ended_.raise();
    }

    std::size_t count_;  // the ways from this one on are ruled out
    E (*merge_)(const E&, const E&);
    std::set<std::size_t> running_;
    std::optional<Result<T, E>> outcome_;
    Signal ended_;
};

}  // namespace lend::detail
