#pragma once

#include <lend/task/chain/limit.hpp>
#include <lend/task/task.hpp>
#include <utility>

namespace lend {
namespace detail {

template <Description D>
class [[nodiscard("await it")]] Shield : public Modifiers<Shield<D>> {
public:
    using Value = typename D::Value;

    class Operation final : public SingleChild<D> {
    public:
        static constexpr bool shielded = true;
        static constexpr bool revocable = false;

        explicit Operation(Shield&& shield) : SingleChild<D>(std::move(shield.inner_)) {}

        Step start(Chain& parent) noexcept {
            if (parent.tree() != nullptr) ++parent.tree()->shields;
            return this->start_children(parent, never);
        }

        Value finish() { return this->child_.finish(); }

    private:
        void cancel(Cancellation&) noexcept override {}

        Step woken(Chain& parent) noexcept override {
            if (parent.tree() != nullptr) --parent.tree()->shields;
            return Step::proceed;
        }
    };

    explicit Shield(D inner) : inner_(std::move(inner)) {}

private:
    D inner_;
};

}  // namespace detail

/// Runs `awaitable` to its end, even in a task that is cancelled already.
/// A limit belongs inside: `shield(task.within(1s))`.
template <detail::Awaitable A>
detail::Shield<detail::Described<A>> shield(A awaitable) {
    return detail::Shield<detail::Described<A>>(detail::describe(std::move(awaitable)));
}

}  // namespace lend
