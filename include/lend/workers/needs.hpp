#pragma once

#include <concepts>
#include <cstddef>
#include <lend/base/platform/lock.hpp>
#include <lend/base/support/always_shared.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/workers/elastic/condition.hpp>
#include <lend/workers/member.hpp>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// What must be there before a member of an `ElasticPool` starts. Each is a copyable, thread-safe
// handle: list it in `ElasticPoolOptions::needs`, and capture it in the members' body.

namespace lend {

enum class Health : unsigned char { down, unready, ready };

/// Something outside the pool. No member starts unless it is ready; those that run go on.
class Dependency {
public:
    explicit Dependency(Health health = Health::unready) { set(health); }

    void set(Health health) const noexcept {
        const detail::Guard guard(state_->lock);
        state_->health = health;
        state_->ready.set(health == Health::ready);
        state_->up.set(health != Health::down);
    }

    /// A need that asks less: only that it is not down.
    [[nodiscard]] detail::Need up() const noexcept { return detail::Need({state_, &state_->up}); }

    [[nodiscard]] Health health() const noexcept {
        const detail::Guard guard(state_->lock);
        return state_->health;
    }

private:
    friend detail::Need;
    using IsNeed = void;

    struct State {
        detail::Lock lock;  // guards the health, and keeps the flags in step with it
        Health health = Health::unready;
        detail::Flag ready;
        detail::Flag up;
    };

    [[nodiscard]] std::shared_ptr<detail::Condition> condition() const noexcept {
        return {state_, &state_->ready};
    }

    detail::AlwaysShared<State> state_{std::make_shared<State>()};
};

/// A value for each member. Member i takes slot i alone, and starts only once that is filled.
template <std::move_constructible T>
class PerMember {
public:
    /// `count` must be at least the pool's `max`.
    explicit PerMember(std::ptrdiff_t count) : state_(std::make_shared<State>()) {
        const detail::Validator field("PerMember");
        field.at_least("count", count, 1);
        field.at_most("count", count, detail::most_members);
        state_->slots.resize(static_cast<std::size_t>(count));
    }

    /// Throws `std::out_of_range` for a bad index, and `std::logic_error` if the slot is filled.
    void provide(std::ptrdiff_t index, T value) const {
        auto filling = std::make_unique<T>(std::move(value));
        const detail::Guard guard(state_->lock);
        if (slot(index)) throw std::logic_error(name(index) + " is filled already");
        slot(index) = std::move(filling);
        state_->announce(index);
    }

    /// Lends the value in place, so it is there again after any kind of stop.
    [[nodiscard]] T& borrow(const Member& me) const {
        const detail::Guard guard(state_->lock);
        return *filled(me.index());
    }

    /// Takes the value for good. The member will not start again until another is provided.
    [[nodiscard]] T consume(const Member& me) const {
        std::unique_ptr<T> taken;
        {
            const detail::Guard guard(state_->lock);
            taken = std::move(filled(me.index()));
        }
        return std::move(*taken);
    }

private:
    friend detail::Need;
    using IsNeed = void;

    struct State final : detail::Condition {
        [[nodiscard]] std::ptrdiff_t places() const noexcept override { return std::ssize(slots); }
        [[nodiscard]] bool holds_for(std::ptrdiff_t index) const noexcept override {
            return slots[static_cast<std::size_t>(index)] != nullptr;
        }
        std::vector<std::unique_ptr<T>> slots;
    };

    static std::string name(std::ptrdiff_t index) {
        return "lend: member slot " + std::to_string(index);
    }

    [[nodiscard]] std::unique_ptr<T>& slot(std::ptrdiff_t index) const {
        if (index < 0 || index >= state_->places())
            throw std::out_of_range(name(index) + " does not exist");
        return state_->slots[static_cast<std::size_t>(index)];
    }

    [[nodiscard]] std::unique_ptr<T>& filled(std::ptrdiff_t index) const {
        if (!slot(index)) throw std::logic_error(name(index) + " is empty");
        return slot(index);
    }

    [[nodiscard]] std::shared_ptr<detail::Condition> condition() const noexcept { return state_; }

    detail::AlwaysShared<State> state_;
};

/// One value for all members. None starts until it is provided.
template <std::move_constructible T>
class SharedValue {
public:
    /// Replaces the value; members keep the one they got.
    void provide(T value) const {
        std::shared_ptr<const T> other = std::make_shared<T>(std::move(value));
        const detail::Guard guard(state_->lock);
        state_->value.swap(other);
        state_->announce(std::nullopt);
    }

    /// Null until provided.
    [[nodiscard]] std::shared_ptr<const T> get() const noexcept {
        const detail::Guard guard(state_->lock);
        return state_->value;
    }

private:
    friend detail::Need;
    using IsNeed = void;

    struct State final : detail::Condition {
        [[nodiscard]] bool holds_for(std::ptrdiff_t) const noexcept override {
            return value != nullptr;
        }
        std::shared_ptr<const T> value;
    };

    [[nodiscard]] std::shared_ptr<detail::Condition> condition() const noexcept { return state_; }

    detail::AlwaysShared<State> state_{std::make_shared<State>()};
};

}  // namespace lend
