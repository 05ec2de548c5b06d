#pragma once

#include <functional>
#include <lend/pool/core/acquire.hpp>
#include <lend/pool/handle.hpp>
#include <lend/pool/keyed/keyed_acquire.hpp>
#include <lend/pool/keyed/keys.hpp>
#include <lend/pool/work/with.hpp>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

namespace lend {

/// A pool for each key, under one total. It closes another key's resource to make room for an
/// older caller, and forgets the keys that hold nothing. `maximum` and `resize` mean the total.
template <detail::Hashable Key, std::move_constructible Resource, class Failure = std::error_code>
class KeyedPool : public detail::Handle<Failure> {
    template <class Options>
    using Acquire = detail::QueuedWait<detail::KeyedRequest<Resource, Failure, Options>>;
    template <class Options>
    struct Lender;
    template <class Options, class Work, class Judge = detail::NoJudge>
    using With = detail::With<Lender<Options>, std::decay_t<Work>, std::decay_t<Judge>>;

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
        return acquire_with(key, detail::NoOptions(), place);
    }

    template <class = void>  // so that `acquire(key, {})` means the other
    [[nodiscard("await it, or call wait()")]] Acquire<AcquireOptions> acquire(
        const Key& key, AcquireOptions options, Place place = {}) const {
        return acquire_with(key, options, place);
    }

    /// As `Pool::with`. It keeps a copy of the key.
    template <detail::WorkOn<Resource> Work>
    With<detail::NoOptions, Work> with(const Key& key, Work&& work, Place place = {}) const {
        return {{*this, key, {}, place}, std::forward<Work>(work), detail::NoJudge()};
    }

    template <detail::WorkOn<Resource> Work, detail::JudgeOfWork<Work, Resource> Judge>
    With<detail::NoOptions, Work, Judge> with(const Key& key, Work&& work, Judge&& judge,
                                              Place place = {}) const {
        return {{*this, key, {}, place}, std::forward<Work>(work), std::forward<Judge>(judge)};
    }

    template <detail::WorkOn<Resource> Work>
    With<AcquireOptions, Work> with(const Key& key, AcquireOptions options, Work&& work,
                                    Place place = {}) const {
        return {{*this, key, options, place}, std::forward<Work>(work), detail::NoJudge()};
    }

    template <detail::WorkOn<Resource> Work, detail::JudgeOfWork<Work, Resource> Judge>
    With<AcquireOptions, Work, Judge> with(const Key& key, AcquireOptions options, Work&& work,
                                           Judge&& judge, Place place = {}) const {
        return {{*this, key, options, place}, std::forward<Work>(work), std::forward<Judge>(judge)};
    }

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
    explicit KeyedPool(detail::PoolShare share) noexcept
        : detail::Handle<Failure>(std::move(share)) {}

    template <class Options>
    Acquire<Options> acquire_with(const Key& key, Options options, Place place) const {
        return Acquire<Options>({detail::Pin(this->state(), key), options, place});
    }
};

template <detail::Hashable Key, std::move_constructible R, class Failure>
template <class Options>
struct KeyedPool<Key, R, Failure>::Lender {
    using Resource = R;
    using Error = PoolError<Failure>;

    [[nodiscard]] Acquire<Options> acquire() const {
        return pool.acquire_with(key, options, place);
    }
    [[nodiscard]] Acquire<AcquireOptions> acquire_fresh(const detail::State*) const {
        return pool.acquire(key, detail::made_fresh(options), place);
    }
    [[nodiscard]] bool launch_at_home(detail::Root& root, detail::Guest guest) const {
        return launch_at_home_of(pool, root, guest);
    }

    KeyedPool pool;
    Key key;
    [[no_unique_address]] Options options;
    detail::KeptPlace place;
};

}  // namespace lend
