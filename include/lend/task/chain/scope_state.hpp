#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <lend/base/containers/list.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/chain/task_group.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace lend::detail {

template <class F, class... Args>
concept MakesAwaitable =
    std::invocable<F&, Args...> && Awaitable<std::invoke_result_t<F&, Args...>>;

/// Keeps `f` alive for as long as what it made runs.
template <class F, class... Args>
Task<ValueOf<std::invoke_result_t<F&, Args...>>> call(F f, Args... args) {
    co_return co_await std::invoke(f, std::forward<Args>(args)...);
}

struct FailTheScope {
    [[noreturn]] void operator()(const std::exception_ptr& error) const {
        std::rethrow_exception(error);
    }
};

/// The task group of a scope: its body, and the children spawned into it.
class ScopeState : public TaskGroup {
public:
    class Join;

    template <Description D, class OnError>
    void spawn(D description, OnError on_error) {
        if (!is_on_its_executor()) throw std::logic_error(used_elsewhere);
        if (is_over()) throw std::logic_error("lend: spawn() on a Scope that has ended");
        auto* const child =
            new Spawned<D, OnError>(std::move(description), std::move(on_error), *this);
        add_child(*child);
        ++spawned_;
        if (stopped_ || failed() || parent().cancelled()) child->cancel();
        child->set_context(parent().tree(), parent().deadline());
        child->start_on(parent().loop());
    }

    void stop_children() noexcept {
        if (!is_on_its_executor()) die("cancel() on a Scope from outside its executor");
        if (std::exchange(stopped_, true)) return;
        for (const ChildLink& child : children()) {
            if (&child != body_) child.chain().cancel();
        }
    }

protected:
    ~ScopeState() = default;

    /// The children may use the body's locals, so a cancelled body is unwound after them.
    [[nodiscard]] bool may_unwind_body() noexcept {
        body_waits_ = spawned_ > 0;
        return !body_waits_;
    }

    const ChildLink* body_ = nullptr;
    bool cut_short_ = false;  // the parent's cancellation unwound a child

private:
    static constexpr const char* used_elsewhere =
        "lend: a Scope is used from outside its executor; reach that with lend::on or post";

    [[nodiscard]] bool is_on_its_executor() const noexcept {
        return parent().loop().driver() == Driver::this_thread;
    }

    template <Description D, class OnError>
    class Spawned final : public Branch<D, Chain>, public ChildLink {
    public:
        Spawned(D&& description, OnError&& on_error, ScopeState& state)
            : Branch<D, Chain>(std::move(description)),
              ChildLink(static_cast<Chain&>(*this)),
              state_(state),
              on_error_(std::move(on_error)) {}

    private:
        void ended(bool finished) noexcept override {
            const std::unique_ptr<Spawned> self(this);
            try {
                if (finished) collect();
            } catch (...) {
                state_.fail(std::current_exception());
            }
            this->reset();
            state_.child_ended(*this, finished);
        }

        void collect() {
            try {
                static_cast<void>(this->finish());
            } catch (...) {
                std::invoke(on_error_, std::current_exception());
            }
        }

        ScopeState& state_;
        [[no_unique_address]] OnError on_error_;
    };

    class Joiner final : public Link<Joiner>, Wait {
    public:
        explicit Joiner(const Join& join) noexcept;

        Step start(Chain& chain) noexcept {
            is_refused_ = !state_.is_on_its_executor();
            if (is_refused_ || state_.spawned_ == 0) return Step::proceed;
            chain_ = &chain;
            state_.joiners_.push_back(*this);
            return chain.suspend(*this);
        }

        void finish() const {
            if (is_refused_) throw std::logic_error(used_elsewhere);
        }

        void release() noexcept {
            if (chain_ == nullptr) return;
            state_.joiners_.remove(*this);
            std::exchange(chain_, nullptr)->wake();
        }

    private:
        void cancel(Cancellation&) noexcept override { release(); }

        Step woken(Chain& chain) noexcept override {
            return chain.cancelled() ? Step::unwind : Step::proceed;
        }

        ScopeState& state_;
        Chain* chain_ = nullptr;
        bool is_refused_ = false;
    };

    void child_ended(ChildLink& child, bool finished) noexcept {
        cut_short_ = cut_short_ || (!finished && parent().cancelled());
        --spawned_;
        while (spawned_ == 0 && !joiners_.empty()) joiners_.front().release();
        if (spawned_ == 0 && std::exchange(body_waits_, false)) body_->chain().wake();
        remove_child(child);
    }

    List<Joiner, Joiner> joiners_;
    std::ptrdiff_t spawned_ = 0;
    bool stopped_ = false;
    bool body_waits_ = false;
};

class [[nodiscard("await it")]] ScopeState::Join : public Modifiers<Join> {
public:
    using Value = void;
    using Operation = Joiner;

    explicit Join(ScopeState& owner) noexcept : state_(&owner) {}

private:
    friend Joiner;
    ScopeState* state_;
};

inline ScopeState::Joiner::Joiner(const Join& join) noexcept : state_(*join.state_) {}

template <class F>
class ScopeOperation;

}  // namespace lend::detail
