#pragma once

#include <lend/pool/handle.hpp>
#include <lend/pool/keyed/keys.hpp>
#include <lend/pool/lending.hpp>
#include <optional>
#include <system_error>
#include <utility>

namespace lend {

/// A pool for each key, under one total. It closes another key's resource to make room for an
/// older caller, and forgets the keys that hold nothing. `maximum` and `resize` mean the total.
template <detail::Hashable Key, std::destructible Resource, class Failure = std::error_code>
class KeyedPool : public detail::Handle<Failure>,
                  public detail::Lending<KeyedPool<Key, Resource, Failure>, Resource, Key> {
    template <class Options>
    using Acquire = detail::QueuedWait<detail::KeyedRequest<Resource, Failure, Options>>;

public:
    /// `open` takes a `const Key&`.
    using Hooks = detail::Hooks<Resource, Failure, Key>;

    /// A total below 1 is taken as 1. The options apply to each key; `min_idle` must be 0.
    template <std::integral Count>
    [[nodiscard]] static KeyedPool of(Count total, PoolOptions per_key, Hooks hooks) {
        return KeyedPool(detail::start_keyed_pool(total < 1 ? 1 : detail::to_count(total),
                                                  std::move(per_key),
                                                  detail::erase_hooks(std::move(hooks))));
    }

    template <std::integral Count, class Open, class Reusable = std::nullptr_t>
        requires(!std::is_same_v<Open, Hooks>)
    [[nodiscard]] static KeyedPool of(Count total, PoolOptions per_key, Open open,
                                      Reusable reusable = nullptr) {
        return of(total, std::move(per_key),
                  Hooks{.open = std::move(open), .reusable = std::move(reusable)});
    }

    template <std::integral Count, std::integral PerKey, class Open, class... Reusable>
    [[nodiscard]] static KeyedPool of(Count total, PerKey maximum, Open open,
                                      Reusable... reusable) {
        return of(total, PoolOptions{.maximum = detail::to_count(maximum)}, std::move(open),
                  std::move(reusable)...);
    }

    /// As `Pool::acquire`. The key need not outlive the call.
    [[nodiscard("await it, or call wait()")]] Acquire<detail::NoOptions> acquire(
        const Key& key, Place place = {}) const {
        return request(this->share_, key, detail::NoOptions(), place);
    }

    [[nodiscard("await it, or call wait()")]] Acquire<AcquireOptions> acquire(
        const Key& key, AcquireOptions options, Place place = {}) const {
        return request(this->share_, key, options, place);
    }

    using detail::Lending<KeyedPool, Resource, Key>::with;

    // A compiler quotes these lines.
    // clang-format off
    template <class... Rest> requires detail::FragileAggregate<Key>
    void acquire(Key&&, AcquireOptions, Rest&&...) const = delete;  // lend: this GCC destroys a temporary key twice; name it
    template <class... Rest> requires detail::FragileAggregate<Key>
    void with(Key&&, AcquireOptions, Rest&&...) const = delete;  // lend: this GCC destroys a temporary key twice; name it
    template <class... Rest> requires detail::FragileAggregate<Key>
    void acquire(Key&&, Rest&&...) const = delete;  // lend: this GCC destroys a temporary key twice; name it
    template <class... Rest> requires detail::FragileAggregate<Key>
    void with(Key&&, Rest&&...) const = delete;  // lend: this GCC destroys a temporary key twice; name it
    // clang-format on

    [[nodiscard]] std::optional<Lease<Resource>> try_acquire(const Key& key,
                                                             Place place = {}) const {
        detail::Pin pin(this->state(), key);
        auto lease = detail::Acquire::try_now<Resource>(pin.group(), place, true);
        if (lease) pin.leave_to_slot();
        return lease;
    }

    using detail::Handle<Failure>::invalidate;
    using detail::Handle<Failure>::stats;

    /// Of one key. Its totals start over once it has been forgotten.
    [[nodiscard]] Stats stats(const Key& key) const {
        return detail::stats_of_key(this->state(), detail::Sought<Key>(key));
    }

    /// The same for one key.
    void invalidate(const Key& key) const {
        detail::invalidate_pool(this->state(), &detail::Pin(this->state(), key).group());
    }

private:
    friend detail::Lending<KeyedPool, Resource, Key>;

    explicit KeyedPool(detail::PoolShare share) noexcept
        : detail::Handle<Failure>(std::move(share)) {}

    template <detail::CallerOptions Options>
    static Acquire<Options> request(const detail::PoolShare& share, const Key& key, Options options,
                                    Place place, const detail::State* = nullptr) {
        return Acquire<Options>({detail::Pin(*share.state, key), options, place});
    }
};

}  // namespace lend
