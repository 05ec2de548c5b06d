#pragma once

#include <lend/pool/core/acquire.hpp>

// The pool's waits as `QueueRequest`s, with the types of their results.

namespace lend::detail {

[[nodiscard]] inline bool launch_at_home_of(const PoolShare& pool, Root& root, HomeVisit visit) {
    return pool.state->slow.launch_at_home(root, visit);
}

/// Stands for the `AcquireOptions` of a caller who gives none, so that it pays for none.
struct NoOptions {
    operator AcquireOptions() const noexcept { return {}; }
};

template <class Options>
concept CallerOptions = std::same_as<Options, AcquireOptions> || std::same_as<Options, NoOptions>;

/// An `Acquire` with the types of its result and of its caller's options. Those are a base so
/// that they outlive the caller.
template <class Resource, class Failure, CallerOptions Options>
class AcquireOf : private Options, public Acquire {
public:
    using Value = Result<Lease<Resource>, PoolError<Failure>>;

    AcquireOf(Group& group, Options options, Place place) noexcept
        : Options(options), Acquire(group, place) {}
    [[gnu::always_inline]] ~AcquireOf() = default;

    [[gnu::always_inline]] bool enter(Chain* chain) noexcept {
        return Acquire::enter(chain, asked());
    }
    [[gnu::always_inline]] Value finish() { return finish_as<Resource, Failure>(asked()); }

    [[nodiscard]] std::optional<PoolError<Failure>> explain_timeout() {
        SharedFault fault = explain_enclosing_limit();
        if (!fault) return std::nullopt;
        return PoolError<Failure>(Errc::timed_out, std::move(fault));
    }

private:
    [[nodiscard, gnu::always_inline]] auto asked() const noexcept {
        if constexpr (std::is_same_v<Options, NoOptions>) {
            return nullptr;
        } else {
            return static_cast<const AcquireOptions*>(this);
        }
    }
};

/// It borrows the pool, as a call would: a handle must live until it is awaited.
template <class Resource, class Failure, CallerOptions Options>
struct AcquireRequest {
    using Value = Result<Lease<Resource>, PoolError<Failure>>;

    struct Attempt : AcquireOf<Resource, Failure, Options> {
        explicit Attempt(AcquireRequest request) noexcept
            : Attempt::AcquireOf(*request.group, request.options, request.place) {}
        [[gnu::always_inline]] ~Attempt() = default;
    };

    [[nodiscard]] std::optional<Value> try_now() const noexcept
        requires std::is_same_v<Options, NoOptions>
    {
        return Acquire::try_now<Resource>(*group, place, false);
    }

    [[nodiscard]] Duration default_limit() const noexcept { return group->state.acquire_timeout(); }
    [[nodiscard]] std::shared_ptr<State> share() const noexcept { return group->state.self.lock(); }

    Group* group;
    Place place;
    [[no_unique_address]] Options options;
};

/// The request behind `ready` and `drain`.
template <class Failure>
struct GoalRequest {
    using Value = Result<void, PoolError<Failure>>;

    struct Attempt final : Caller {
        static constexpr bool revocable = true;

        explicit Attempt(GoalRequest&& request) noexcept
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
        static void note_limit(const Deadline&) noexcept {}
        [[nodiscard]] static bool needs_slow_path() noexcept { return true; }

        void refuse(Errc why) noexcept { interrupt(why); }
        [[nodiscard]] Waiter& waiter() noexcept { return *this; }
        static void forfeit() noexcept {}
        [[nodiscard]] bool launch_at_home(Root& root) {
            return state->slow.launch_at_home(root, HomeVisit::wait);
        }
        Value finish() const { return refused() ? Value(fail(error<Failure>())) : Value(); }

        const std::shared_ptr<State> state;
    };

    std::shared_ptr<State> state;
    Group* group;  // whose failed opens it hears of, or null
    Caller::Goal goal;
};

}  // namespace lend::detail
