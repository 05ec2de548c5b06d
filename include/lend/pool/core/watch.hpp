#pragma once

#include <lend/pool/core/state.hpp>
#include <lend/pool/error.hpp>
#include <memory>
#include <utility>

namespace lend::detail {

/// The request behind `ready` and `drain`.
template <class Failure>
struct WatchRequest {
    using Value = Result<void, PoolError<Failure>>;

    struct Attempt final : Caller {
        static constexpr bool revocable = true;

        explicit Attempt(WatchRequest&& request) noexcept
            : Caller(request.state->lock, request.state->slow, nullptr, request.group, {},
                     Where::outside),
              state(std::move(request.state)) {
            goal = request.goal;
        }

        bool enter(Chain* chain) noexcept {
            belong_to(chain);
            where = Where::arriving;
            return false;
        }

        // It always looks first, so that the pool knows of its limit from the start.
        static void note_limit() noexcept {}
        [[nodiscard]] static bool needs_slow_path() noexcept { return true; }

        void refuse(Errc why) noexcept { interrupt(why); }
        [[nodiscard]] Waiter& waiter() noexcept { return *this; }
        static void forfeit() noexcept {}
        [[nodiscard]] bool launch_at_home(Root& root) {
            return state->slow.launch_at_home(root, Guest::follows);
        }
        Value finish() const { return refused() ? Value(fail(error<Failure>())) : Value(); }

        const std::shared_ptr<State> state;
    };

    std::shared_ptr<State> state;
    Group* group;  // whose failed opens it hears of, or null
    Caller::Goal goal;
};

}  // namespace lend::detail
