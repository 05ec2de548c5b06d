#pragma once

#include <concepts>
#include <cstddef>
#include <lend/base/containers/list.hpp>
#include <lend/base/duration.hpp>
#include <lend/base/platform/lock.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace lend::detail {

/// Hears that a condition has come to hold, for one member or, with no index, for all.
class ConditionObserver {
public:
    /// Any thread, under the condition's lock.
    virtual void need_is_met(std::optional<std::ptrdiff_t> index) noexcept = 0;

protected:
    ~ConditionObserver() = default;
};

/// What must hold before a member of an elastic pool starts.
class Condition {
public:
    /// Keeps an observer informed for as long as it lives.
    class Subscription : public Link<> {
    public:
        Subscription(std::shared_ptr<Condition> condition, ConditionObserver& observer) noexcept
            : condition_(std::move(condition)), observer_(observer) {
            const Guard guard(condition_->lock);
            condition_->subscriptions_.push_back(*this);
        }

        ~Subscription() {
            const Guard guard(condition_->lock);
            condition_->subscriptions_.remove(*this);
        }

        [[nodiscard]] bool holds_for(std::ptrdiff_t index) const noexcept {
            const Guard guard(condition_->lock);
            return condition_->holds_for(index);
        }

        [[nodiscard]] bool is_same_for_all() const noexcept {
            return condition_->places() == unlimited;
        }

    private:
        friend Condition;
        std::shared_ptr<Condition> condition_;
        ConditionObserver& observer_;
    };

    virtual ~Condition() = default;

    /// How many members it has a place for; `unlimited` if it does not tell them apart.
    [[nodiscard]] virtual std::ptrdiff_t places() const noexcept { return unlimited; }

    /// Under the lock, like `holds_for`.
    void announce(std::optional<std::ptrdiff_t> index) const noexcept {
        for (const Subscription& each : subscriptions_) each.observer_.need_is_met(index);
    }

    Lock lock;

private:
    [[nodiscard]] virtual bool holds_for(std::ptrdiff_t index) const noexcept = 0;

    List<Subscription> subscriptions_;
};

/// A condition that holds for all members or for none.
class Flag final : public Condition {
public:
    void set(bool holds) noexcept {
        const Guard guard(lock);
        if (!std::exchange(holds_, holds) && holds) announce(std::nullopt);
    }

private:
    [[nodiscard]] bool holds_for(std::ptrdiff_t) const noexcept override { return holds_; }

    bool holds_ = false;
};

/// An entry of `ElasticPoolOptions::needs`. A handle that can be one names this as its friend.
struct Need {
    explicit Need(std::shared_ptr<Condition> its_condition) noexcept
        : condition(std::move(its_condition)) {}

    template <class Handle>
        requires std::same_as<typename Handle::IsNeed, void>
    Need(const Handle& handle) noexcept : condition(handle.condition()) {}

    std::shared_ptr<Condition> condition;
};

}  // namespace lend::detail
