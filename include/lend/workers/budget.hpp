#pragma once

#include <cstddef>
#include <lend/base/platform/lock.hpp>
#include <lend/base/support/always_shared.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/task/task.hpp>
#include <lend/workers/elastic/division.hpp>
#include <memory>
#include <utility>

namespace lend {

/// One holder's part of a `Budget`. Destroying it returns that part to the others.
class [[nodiscard("dropping a share returns it at once")]] Share {
public:
    Share(Share&&) noexcept = default;

    Share& operator=(Share&& other) noexcept {
        Share old(std::move(other));
        budget_.swap(old.budget_);
        holding_.swap(old.holding_);
        return *this;
    }

    ~Share() {
        if (!holding_) return;
        const detail::Guard guard(budget_->lock);
        budget_->division.set_want(*holding_, 0);
    }

    /// States a new want, which may change every holder's grant.
    void want(std::ptrdiff_t amount) {
        detail::Validator("Share").at_least("want", amount, 0);
        const detail::Guard guard(detail::unspent(budget_).lock);
        budget_->division.set_want(*holding_, amount);
    }

    [[nodiscard]] std::ptrdiff_t grant() const noexcept {
        if (!holding_) return 0;
        const detail::Guard guard(budget_->lock);
        holding_->changed.lower();
        return holding_->grant;
    }

    /// Ends once the grant has changed since `grant()` last gave it.
    Task<> changed() const { return await_change(holding_); }

private:
    friend class Budget;

    explicit Share(std::shared_ptr<detail::BudgetState> budget)
        : budget_(std::move(budget)), holding_(std::make_shared<detail::Holding>()) {
        const detail::Guard guard(budget_->lock);
        budget_->division.admit(*holding_);
    }

    static Task<> await_change(std::shared_ptr<detail::Holding> holding) {
        static_cast<void>(co_await detail::unspent(holding).changed.raised());
    }

    std::shared_ptr<detail::BudgetState> budget_;
    std::shared_ptr<detail::Holding> holding_;
};

/// A divisible quantity. Where the wants do not fit, grants are proportional to them, with what is
/// left over going to the earliest holders. A copyable, thread-safe handle.
class Budget {
public:
    explicit Budget(std::ptrdiff_t capacity)
        : state_(std::make_shared<detail::BudgetState>(capacity)) {
        detail::Validator("Budget").at_least("capacity", capacity, 0);
    }

    [[nodiscard]] std::ptrdiff_t capacity() const noexcept { return state_->division.capacity(); }

    /// A member keeps its share in a local, so that any kind of stop returns it.
    Share share(std::ptrdiff_t want) const {
        Share share(state_);
        share.want(want);
        return share;
    }

private:
    detail::AlwaysShared<detail::BudgetState> state_;
};

}  // namespace lend
