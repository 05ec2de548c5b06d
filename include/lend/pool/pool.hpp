#pragma once

#include <lend/pool/core/acquire.hpp>
#include <lend/pool/handle.hpp>
#include <lend/pool/hooks.hpp>
#include <lend/pool/work/with.hpp>
#include <optional>
#include <system_error>

namespace lend {

/// Lends up to a maximum of resources: the oldest caller first, the newest idle resource first.
/// A copyable, thread-safe handle; destroying the last one stops the pool. `stop`, `drain`, `stats`
/// and the other members that it shares with `KeyedPool` are in handle.hpp.
template <std::move_constructible Resource, class Failure = std::error_code>
class Pool : public detail::Handle<Failure> {
    template <class Options>
    using Acquire = detail::QueuedWait<detail::AcquireRequest<Resource, Failure, Options>>;
    template <class Options>
    struct Lender;
    template <class Options, class Work, class Judge = detail::NoJudge>
    using With = detail::With<Lender<Options>, std::decay_t<Work>, std::decay_t<Judge>>;

public:
    using Hooks = detail::Hooks<Resource, Failure>;

    /// Throws `std::invalid_argument` naming an option that makes no sense.
    [[nodiscard]] static Pool of(PoolOptions options, Hooks hooks) {
        return Pool(detail::start_pool(std::move(options), detail::erase_hooks(std::move(hooks))));
    }

    template <class Open, class Reusable = std::nullptr_t>
        requires(!std::is_same_v<Open, Hooks>)
    [[nodiscard]] static Pool of(PoolOptions options, Open open, Reusable reusable = nullptr) {
        return of(std::move(options),
                  Hooks{.open = std::move(open), .reusable = std::move(reusable)});
    }

    /// A maximum below 1 is taken as 1.
    template <std::integral Count, class Open, class... Reusable>
    [[nodiscard]] static Pool of(Count maximum, Open open, Reusable... reusable) {
        return of(PoolOptions{.maximum = detail::to_count(maximum)}, std::move(open),
                  std::move(reusable)...);
    }

    /// Waits for a resource, oldest caller first.
    /// Any thread may call it; the caller resumes on its own executor.
    /// A cancelled caller takes no slot.
    [[nodiscard("await it, or call wait()")]] Acquire<detail::NoOptions> acquire(
        Place place = {}) const noexcept {
        return Acquire<detail::NoOptions>({this->share_.group, place, {}});
    }

    template <class = void>  // so that `acquire({})` means the other
    [[nodiscard("await it, or call wait()")]] Acquire<AcquireOptions> acquire(
        AcquireOptions options, Place place = {}) const noexcept {
        return Acquire<AcquireOptions>({this->share_.group, place, options});
    }

    /// Acquires, runs `work` on the resource where the caller runs, and gives it back if that
    /// succeeds. After an error, an exception or a cancellation the lease is unsettled.
    template <detail::WorkOn<Resource> Work>
    With<detail::NoOptions, Work> with(Work&& work, Place place = {}) const {
        return {{this->share_, {}, place}, std::forward<Work>(work), detail::NoJudge()};
    }

    /// `judge` gives an `OnError` for the work's error. One that gives a `bool` has the work run
    /// once more if it accepts the error of a resource that had been idle.
    template <detail::WorkOn<Resource> Work, detail::JudgeOfWork<Work, Resource> Judge>
    With<detail::NoOptions, Work, Judge> with(Work&& work, Judge&& judge, Place place = {}) const {
        return {{this->share_, {}, place}, std::forward<Work>(work), std::forward<Judge>(judge)};
    }

    template <detail::WorkOn<Resource> Work>
    With<AcquireOptions, Work> with(AcquireOptions options, Work&& work, Place place = {}) const {
        return {{this->share_, options, place}, std::forward<Work>(work), detail::NoJudge()};
    }

    template <detail::WorkOn<Resource> Work, detail::JudgeOfWork<Work, Resource> Judge>
    With<AcquireOptions, Work, Judge> with(AcquireOptions options, Work&& work, Judge&& judge,
                                           Place place = {}) const {
        return {
            {this->share_, options, place}, std::forward<Work>(work), std::forward<Judge>(judge)};
    }

    /// An idle resource that is due no check, or nothing. It never opens one or jumps the queue.
    /// If the next is due a check, that begins, so that a later try can succeed.
    [[nodiscard]] std::optional<Lease<Resource>> try_acquire(Place place = {}) const noexcept {
        return detail::Acquire::try_now<Resource>(*this->share_.group, place, true);
    }

private:
    explicit Pool(detail::PoolShare share) noexcept : detail::Handle<Failure>(std::move(share)) {}
};

template <std::move_constructible R, class Failure>
template <class Options>
struct Pool<R, Failure>::Lender {
    using Resource = R;
    using Error = PoolError<Failure>;

    [[nodiscard]] Acquire<Options> acquire() const noexcept {
        return Acquire<Options>({share.group, place, options});
    }
    [[nodiscard]] Acquire<AcquireOptions> acquire_fresh(const detail::State*) const noexcept {
        return Acquire<AcquireOptions>({share.group, place, detail::made_fresh(options)});
    }
    [[nodiscard]] bool launch_at_home(detail::Root& root, detail::Guest guest) const {
        return share.state->slow.launch_at_home(root, guest);
    }

    detail::PoolShare share;
    [[no_unique_address]] Options options;
    detail::KeptPlace place;
};

}  // namespace lend
