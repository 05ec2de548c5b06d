#pragma once

#include <cstddef>
#include <exception>
#include <lend/task/chain/branch.hpp>
#include <lend/task/chain/task_group.hpp>
#include <lend/task/task.hpp>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

// The operations behind `all` and `race`.

namespace lend::detail {

template <class T>
using OrMonostate = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

/// The task group of `all` or of `race`.
class CombinatorGroup : public TaskGroup {
public:
    explicit CombinatorGroup(bool racing) noexcept : racing_(racing) {}

    Step start(Chain& parent) noexcept { return start_children(parent); }

    void report(ChildLink& operand, bool finished) noexcept {
        (finished ? any_finished_ : any_unwound_) = true;
        if (finished && racing_ && !std::exchange(decided_, true)) cancel_children();
        remove_child(operand);
    }

    [[nodiscard]] bool racing() const noexcept { return racing_; }

protected:
    ~CombinatorGroup() = default;

private:
    Step woken(Chain&) noexcept override {
        const bool has_result = racing_ ? any_finished_ : !any_unwound_;
        return has_result || failed() ? Step::proceed : Step::unwind;
    }

    bool racing_;
    bool decided_ = false;
    bool any_finished_ = false;
    bool any_unwound_ = false;
};

/// One argument of `all` or `race`, which runs as a child and keeps its result.
template <Description D>
class Operand final : public Branch<D, Chain>, public ChildLink {
public:
    using Value = OrMonostate<typename D::Value>;

    explicit Operand(D&& description)
        : Branch<D, Chain>(std::move(description)), ChildLink(static_cast<Chain&>(*this)) {}

    void add_to(CombinatorGroup& group) noexcept {
        group_ = &group;
        group.add_child(*this);
    }

    [[nodiscard]] std::optional<Value> take() {
        if (deferred_) collect();
        return std::move(value_);
    }

private:
    void ended(bool finished) noexcept override {
        // A grant stays with its operation, which passes it on unharmed if `all` is cancelled.
        deferred_ = finished && Revocable<typename D::Operation> && !group_->racing() && !throws();
        try {
            if (finished && !deferred_) collect();
        } catch (...) {
            group_->fail(std::current_exception());
        }
        if (!deferred_) this->reset();
        group_->report(*this, finished);
    }

    bool throws() noexcept {
        if constexpr (ForetellsThrow<typename D::Operation>) return this->operation().throws();
        return false;
    }

    void collect() {
        if constexpr (std::is_void_v<typename D::Value>) {
            this->finish();
            value_.emplace();
        } else {
            value_.emplace(this->finish());
        }
    }

    CombinatorGroup* group_ = nullptr;
    std::optional<Value> value_;
    bool deferred_ = false;
};

/// `all` or `race` of a fixed number of awaitables.
template <bool Racing, Description... Ds>
class [[nodiscard("await it")]] TupleCombinator : public Modifiers<TupleCombinator<Racing, Ds...>> {
    template <class T>
    using Element = std::conditional_t<Racing, std::optional<T>, T>;

public:
    using Value = std::tuple<Element<OrMonostate<typename Ds::Value>>...>;

    class Operation final : public CombinatorGroup {
    public:
        explicit Operation(TupleCombinator&& combinator)
            : CombinatorGroup(Racing), operands_(std::move(combinator.descriptions_)) {
            std::apply([this](auto&... operand) { (operand.add_to(*this), ...); }, operands_);
        }

        Value finish() {
            rethrow();
            if constexpr (Racing) {
                return std::apply([](auto&... each) { return Value{each.take()...}; }, operands_);
            } else {
                return std::apply([](auto&... each) { return Value{*each.take()...}; }, operands_);
            }
        }

    private:
        std::tuple<Operand<Ds>...> operands_;
    };

    explicit TupleCombinator(Ds... descriptions) : descriptions_(std::move(descriptions)...) {}

private:
    std::tuple<Ds...> descriptions_;
};

/// `all` of a vector.
template <Description D>
class [[nodiscard("await it")]] VectorCombinator : public Modifiers<VectorCombinator<D>> {
public:
    using Value = std::vector<OrMonostate<typename D::Value>>;

    class Operation final : public CombinatorGroup {
    public:
        explicit Operation(VectorCombinator&& combinator)
            : CombinatorGroup(false), operands_(combinator.descriptions_.size()) {
            for (std::size_t i = 0; i < operands_.size(); ++i) {
                operands_[i].emplace(std::move(combinator.descriptions_[i])).add_to(*this);
            }
        }

        Value finish() {
            rethrow();
            Value values;
            values.reserve(operands_.size());
            for (auto& operand : operands_) values.push_back(*operand->take());
            return values;
        }

    private:
        std::vector<std::optional<Operand<D>>> operands_;
    };

    explicit VectorCombinator(std::vector<D> descriptions)
        : descriptions_(std::move(descriptions)) {}
    VectorCombinator(VectorCombinator&&) noexcept = default;
    VectorCombinator& operator=(VectorCombinator&&) noexcept = default;

private:
    std::vector<D> descriptions_;
};

}  // namespace lend::detail
