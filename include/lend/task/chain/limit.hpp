#pragma once

#include <lend/base/result.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/chain/deadline.hpp>
#include <lend/task/chain/effect.hpp>
#include <lend/task/chain/stop_token.hpp>
#include <lend/task/chain/task_group.hpp>
#include <optional>
#include <stop_token>
#include <type_traits>
#include <utility>

// The operations behind the modifiers: the awaitable runs as an only child, which the limit
// cancels.

namespace lend::detail {

/// A `Result` of `T` that can also hold a `Cause`: `T` itself, if it is such a one already.
template <class T, class Cause = Errc, class Error = std::error_code>
struct WithErrors {
    using type = Result<T, Error>;
};

template <class T, class E, class Cause, class Error>
    requires std::is_constructible_v<E, Cause>
struct WithErrors<Result<T, E>, Cause, Error> {
    using type = Result<T, E>;
};

template <class Operation>
    requires(!ExplainsTimeout<Operation>)
[[nodiscard]] Nothing explanation_of(Operation&) noexcept {
    return {};
}

template <ExplainsTimeout Operation>
[[nodiscard]] auto explanation_of(Operation& operation) noexcept
    -> decltype(operation.explain_timeout()) try {
    return operation.explain_timeout();
} catch (...) {
    return std::nullopt;  // `timed_out` will have to do
}

/// `Kind` is `SharedChain` if another thread may cancel the child.
template <Description D, std::derived_from<Chain> Kind = LocalChain>
class SingleChild : public TaskGroup {
public:
    static constexpr bool revocable = Revocable<typename D::Operation>;
    using Cause = CauseOf<typename D::Operation>;

    explicit SingleChild(D&& description) : child_(std::move(description), *this) {
        add_child(child_);
    }

    Step woken(Chain& parent) noexcept override {
        if (!parent.cancelled()) return Step::proceed;
        return child_.finished && !revocable ? Step::proceed : Step::unwind;
    }

    [[nodiscard]] bool launch_at_home(Root& root)
        requires FindsHome<typename D::Operation>
    {
        return child_.operation().launch_at_home(root);
    }

protected:
    ~SingleChild() = default;

    /// The child's result, or `limit` as an error if it was cancelled first.
    typename WithErrors<typename D::Value>::type finish_or(Errc limit) {
        using Error = typename WithErrors<typename D::Value>::type::error_type;
        if constexpr (requires { Error(*child_.explained); }) {
            if (limit == Errc::timed_out && child_.explained && child_.effect() == nullptr)
                return lend::fail(*child_.explained);
        }
        if (!child_.finished) return lend::fail(cut_short<Error, Cause>(limit, child_.effect()));
        if constexpr (std::is_void_v<typename D::Value>) {
            child_.finish();
            return {};
        } else {
            return child_.finish();
        }
    }

    struct Child final : Branch<D, Kind>, ChildLink {
        Child(D&& description, TaskGroup& owner)
            : Branch<D, Kind>(std::move(description)),
              ChildLink(static_cast<Chain&>(*this)),
              group(owner) {}

        using Branch<D, Kind>::operation;

        void completed(bool has_result) noexcept override {
            finished = has_result;
            if (!finished) explained = explanation_of(operation());
            if (!finished) this->reset();
            group.remove_child(*this);
        }

        TaskGroup& group;
        bool finished = false;
        [[no_unique_address]] decltype(explanation_of(
            std::declval<typename D::Operation&>())) explained;
    };

    Child child_;
};

template <Description D>
class TimedOperation final : public SingleChild<D>, Timer, DeferredLimit {
public:
    template <class Timed>
    explicit TimedOperation(Timed&& timed)
        : SingleChild<D>(std::move(timed.inner_)), deadline_(timed.deadline_) {}

    Step start(Chain& parent) noexcept {
        Loop& loop = parent.loop();
        outer_due_ = parent.deadline();
        if (deadline_.is_relative() && deadline_.span() >= shortest_deferred &&
            !loop.is_simulated) {
            coarse_start_ = coarse_now();
            this->child_.defer_deadline(*this);
        } else {
            due_ = deadline_.from(loop.tick());
        }
        const Step step = this->start_children(parent, earlier(due_, outer_due_));
        if (step != Step::wait) return step;
        static_cast<void>(this->child_.deadline());  // which sets `due_`
        due_ <= loop.recent() ? expire() : loop.timers().add(*this, due_);
        return step;
    }

    Step woken(Chain& parent) noexcept override {
        parent.loop().timers().remove(*this);
        return SingleChild<D>::woken(parent);
    }

    auto finish() { return this->finish_or(Errc::timed_out); }

private:
    // The precise clock costs more than a whole acquire, and many tasks never need their limit. So
    // a long one notes the coarse clock, and may then be late by one tick.
    static constexpr Duration shortest_deferred = 10 * longest_tick;

    TimePoint resolve() noexcept override {
        const TimePoint now = this->parent().loop().tick();
        const bool has_ticked = coarse_now() != coarse_start_;
        due_ = deadline_.from(has_ticked ? earlier(now, coarse_start_ + longest_tick) : now);
        return earlier(due_, outer_due_);
    }

    void expire() noexcept override { this->cancel_children(); }

    Deadline deadline_;
    TimePoint coarse_start_;
    TimePoint due_ = never;
    TimePoint outer_due_ = never;
};

template <Description D>
class StoppableOperation final : public SingleChild<D, SharedChain> {
public:
    template <class Stoppable>
    explicit StoppableOperation(Stoppable&& stoppable)
        : SingleChild<D, SharedChain>(std::move(stoppable.inner_)),
          token_(std::move(stoppable.token_)) {}

    Step start(Chain& parent) noexcept {
        this->child_.bind(parent.loop());
        callback_.emplace(token_.standard(), Stop{this->child_});
        return this->start_children(parent);
    }

    auto finish() { return this->finish_or(Errc::cancelled); }

private:
    struct Stop {
        void operator()() const noexcept { child.request_cancel(); }
        SharedChain& child;
    };

    StopToken token_;
    std::optional<std::stop_callback<Stop>> callback_;
};

}  // namespace lend::detail
