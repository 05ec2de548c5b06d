#pragma once

#include <concepts>
#include <exception>
#include <lend/base/support/function.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/chain/scope_state.hpp>
#include <lend/task/task.hpp>
#include <type_traits>
#include <utility>

namespace lend {

/// Where a scope's body starts its children. Use it on the scope's own executor only: elsewhere
/// `spawn` and `join` throw `std::logic_error`, and `cancel` aborts.
class Scope {
public:
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    /// Starts an awaitable, or a callable that makes one, after the tasks that are ready now.
    /// Its exception cancels the scope, unless `on_error` takes it.
    template <class Job, std::invocable<std::exception_ptr> OnError = detail::FailTheScope>
        requires detail::Awaitable<Job> || detail::MakesAwaitable<Job>
    void spawn(Job job, OnError on_error = {}) {
        detail::require_callable(on_error, "Scope::spawn");
        if constexpr (detail::Awaitable<Job>) {
            state_.spawn(detail::describe(std::move(job)), std::move(on_error));
        } else {
            detail::require_callable(job, "Scope::spawn");
            state_.spawn(detail::call(std::move(job)), std::move(on_error));
        }
    }

    /// Cancels the children, those spawned later too, but not the body.
    void cancel() noexcept { state_.stop_children(); }

    /// Waits until no child is left. For the body: a child that joins would wait for itself.
    detail::ScopeState::Join join() noexcept { return detail::ScopeState::Join(state_); }

private:
    template <class>
    friend class detail::ScopeOperation;

    explicit Scope(detail::ScopeState& state) noexcept : state_(state) {}

    detail::ScopeState& state_;
};

namespace detail {

template <class F>
class [[nodiscard("await it")]] Scoped : public Modifiers<Scoped<F>> {
public:
    using Value = ValueOf<std::invoke_result_t<F&, Scope&>>;
    using Operation = ScopeOperation<F>;

    explicit Scoped(F body) : body_(std::move(body)) {}

private:
    friend Operation;
    F body_;
};

template <class F>
class ScopeOperation final : public ScopeState {
    using Value = typename Scoped<F>::Value;

public:
    explicit ScopeOperation(Scoped<F>&& scoped)
        : make_body_(std::move(scoped.body_)), main_(call<F&, Scope&>(make_body_, scope_), *this) {
        add_child(main_);
        body_ = &main_;
    }

    Step start(Chain& parent) noexcept { return start_children(parent); }

    Value finish() {
        rethrow();
        return main_.finish();
    }

private:
    class Body final : public Branch<Task<Value>, Chain>, public ChildLink {
    public:
        Body(Task<Value> task, ScopeOperation& scope)
            : Branch<Task<Value>, Chain>(std::move(task)),
              ChildLink(static_cast<Chain&>(*this)),
              scope_(scope) {}

    private:
        bool may_unwind() noexcept override { return scope_.may_unwind_body(); }

        void ended(bool finished) noexcept override {
            if (!finished) {
                scope_.cut_short_ = true;
            } else if (this->operation().error()) {
                scope_.fail(this->operation().error());
            }
            scope_.remove_child(*this);
        }

        ScopeOperation& scope_;
    };

    Step woken(Chain&) noexcept override {
        return cut_short_ && !failed() ? Step::unwind : Step::proceed;
    }

    F make_body_;  // outlives the children, which may use its captures
    Scope scope_{*this};
    Body main_;
};

}  // namespace detail

/// Runs `body(scope)` and ends only when the body and every child it spawned have ended.
/// The body's locals end with the body: declare what children share outside it, or join.
template <class F>
    requires detail::MakesAwaitable<std::decay_t<F>, Scope&>
detail::Scoped<std::decay_t<F>> scope(F&& body) {
    detail::refuse_fragile_temporary<F>();
    detail::require_callable(body, "scope");
    return detail::Scoped<std::decay_t<F>>(std::forward<F>(body));
}

}  // namespace lend
