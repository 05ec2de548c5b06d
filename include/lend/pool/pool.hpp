#pragma once

#include <lend/pool/handle.hpp>
#include <lend/pool/hooks.hpp>
#include <lend/pool/lending.hpp>
#include <optional>
#include <system_error>

namespace lend {

/// Lends up to a maximum of resources: the oldest caller first, the newest idle resource first.
/// A copyable, thread-safe handle; destroying the last one stops the pool. `stop`, `drain`, `stats`
/// and the other members that it shares with `KeyedPool` are in handle.hpp, and `with` is in
/// lending.hpp.
template <std::destructible Resource, class Failure = std::error_code>
class Pool : public detail::Handle<Failure>,
             public detail::Lending<Pool<Resource, Failure>, Resource> {
    template <class Options>
    using Acquire = detail::QueuedWait<detail::AcquireRequest<Resource, Failure, Options>>;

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
        return request(this->share_, detail::NoOptions(), place);
    }

    [[nodiscard("await it, or call wait()")]] Acquire<AcquireOptions> acquire(
        AcquireOptions options, Place place = {}) const noexcept {
        return request(this->share_, options, place);
    }

    /// An idle resource that is due no check, or nothing. It never opens one or jumps the queue.
    /// If the next is due a check, that begins, so that a later try can succeed.
    [[nodiscard]] std::optional<Lease<Resource>> try_acquire(Place place = {}) const noexcept {
        return detail::Acquire::try_now<Resource>(*this->share_.group, place, true);
    }

private:
    friend detail::Lending<Pool, Resource>;

    // What a `Batcher` asks of it.
    [[nodiscard]] friend std::string name_of(const Pool& pool) { return pool.state().name; }

    [[nodiscard]] friend std::ptrdiff_t most_leases_of(const Pool& pool) noexcept {
        return pool.maximum();
    }

    [[nodiscard]] friend bool launch_at_home_of(const Pool& pool, detail::Root& root,
                                                detail::HomeVisit visit) {
        return launch_at_home_of(pool.share_, root, visit);
    }

    explicit Pool(detail::PoolShare share) noexcept : detail::Handle<Failure>(std::move(share)) {}

    template <detail::CallerOptions Options>
    static Acquire<Options> request(const detail::PoolShare& share, Options options, Place place,
                                    const detail::State* = nullptr) noexcept {
        return Acquire<Options>({share.group, place, options});
    }
};

}  // namespace lend
