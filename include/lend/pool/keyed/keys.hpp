#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <lend/pool/core/requests.hpp>
#include <lend/pool/hooks.hpp>

// From a key to its group. Keys are hashed, copied, printed and destroyed outside the pool's lock.

namespace lend::detail {

/// What can be the key of a hash table.
template <class Key>
concept Hashable = std::copy_constructible<Key> && requires(const Key& key) {
    { std::hash<Key>()(key) } -> std::convertible_to<std::size_t>;
    { key == key } -> std::convertible_to<bool>;
};

struct WantsRoom;
struct MayHaveIdle;
struct HasNeedlessHook;
struct KeepsFailures;

/// The group of one key.
struct KeyGroup : Group,
                  Sequenced,
                  Link<WantsRoom>,
                  Link<MayHaveIdle>,
                  Link<HasNeedlessHook>,
                  Link<KeepsFailures> {
    KeyGroup(State& its_state, std::size_t its_hash) noexcept : Group(its_state), hash(its_hash) {}

    static constexpr std::ptrdiff_t permits = 1;  // then it queues again, for its next caller

    const std::size_t hash;
    std::atomic<std::ptrdiff_t> pins{0};  // callers who have looked it up
    std::ptrdiff_t lacking = 0;           // room that it waits for
    TimePoint held_back_at = never;       // when its callers last counted on room not asked for
    /// No idle resource reaches `min_lifetime` before then, so none need be looked at. It holds
    /// while each one that comes back is shown to `claims`, and is forgotten otherwise.
    TimePoint all_young_until{};
    TimePoint needs_open_until{};  // a little after its last caller has left
    bool may_have_idle = false;
    bool has_needless_hook = false;
    bool keeps_failures = false;
};

/// A key as events and messages give it. Null if it cannot be printed.
template <class Key>
[[nodiscard]] SharedText printed(const Key& key) {
    const auto share = [](std::string text) {
        return std::make_shared<const std::string>(std::move(text));
    };
    // A pointer is compared by address, and what it points to may be gone.
    constexpr bool is_pointer = std::is_pointer_v<Key> || std::is_null_pointer_v<Key>;
    if constexpr (!is_pointer && std::is_convertible_v<const Key&, std::string_view>) {
        return share(std::string(std::string_view(key)));
    } else if constexpr (std::is_integral_v<Key> && !std::is_same_v<Key, char> &&
                         sizeof(Key) <= 8) {
        return share(std::to_string(+key));
    } else if constexpr (!is_pointer && requires(std::ostream& out) { out << key; }) {
        std::ostringstream out;
        out << key;
        return share(out.str());
    } else if constexpr (std::is_enum_v<Key>) {
        return printed(+static_cast<std::underlying_type_t<Key>>(key));
    } else {
        return nullptr;
    }
}

template <Hashable Key>
struct GroupOf final : KeyGroup {
    GroupOf(State& its_state, std::size_t its_hash, const Key& its_key)
        : KeyGroup(its_state, its_hash), key(its_key) {
        key_text = printed(key);
    }

    const Key key;
};

template <class Key>
const Key& key_of(const Group& group) noexcept {
    return static_cast<const GroupOf<Key>&>(group).key;
}

/// A key, for the slow path, which does not know its type.
class SoughtKey {
public:
    [[nodiscard]] virtual bool is_that_of(const KeyGroup& group) const = 0;
    [[nodiscard]] virtual std::unique_ptr<KeyGroup> make_group(State& state) const = 0;

    const std::size_t hash;

protected:
    explicit SoughtKey(std::size_t its_hash) noexcept : hash(its_hash) {}
    ~SoughtKey() = default;
};

template <Hashable Key>
class Sought final : public SoughtKey {
public:
    explicit Sought(const Key& key) : SoughtKey(std::hash<Key>()(key)), key_(key) {}

private:
    bool is_that_of(const KeyGroup& group) const override { return key_of<Key>(group) == key_; }
    std::unique_ptr<KeyGroup> make_group(State& state) const override {
        return std::make_unique<GroupOf<Key>>(state, hash, key_);
    }

    const Key& key_;
};

// A `KeyedPool`'s part of the seam, called without the lock. definitions.hpp has them.

[[nodiscard]] PoolShare start_keyed_pool(std::ptrdiff_t total, PoolOptions&& options,
                                         SlotHooks&& hooks);
[[nodiscard]] KeyGroup& pin_group(State& state, const SoughtKey& key);
void unpin_group(KeyGroup& group) noexcept;
[[nodiscard]] Stats stats_of_key(State& state, const SoughtKey& key);

/// Finds or makes a key's group, and keeps it from being forgotten while a caller needs it.
class Pin {
public:
    template <Hashable Key>
    Pin(State& state, const Key& key)
        : pool_(state.self.lock()), group_(&pin_group(state, Sought<Key>(key))) {}

    Pin(Pin&& other) noexcept
        : pool_(std::move(other.pool_)), group_(std::exchange(other.group_, nullptr)) {}
    Pin& operator=(Pin&&) = delete;

    [[gnu::always_inline]] ~Pin() {
        if (group_ != nullptr) unpin_group(*group_);
    }

    /// Throws `std::logic_error` once it is moved from.
    [[nodiscard]] Group& group() const { return unspent(group_); }

    /// For a caller who holds one of the group's slots. That keeps the group, and a plan follows
    /// when it goes, so this needs neither the lock nor a plan.
    void leave_to_slot() noexcept {
        std::exchange(group_, nullptr)->pins.fetch_sub(1, std::memory_order_relaxed);
    }

private:
    std::shared_ptr<State> pool_;
    KeyGroup* group_;
};

template <class Resource, class Failure, CallerOptions Options>
struct KeyedRequest {
    using Value = Result<Lease<Resource>, PoolError<Failure>>;

    // The pin is a base so that it outlives the caller.
    struct Attempt : private Pin, AcquireOf<Resource, Failure, Options> {
        explicit Attempt(KeyedRequest&& request)
            : Pin(std::move(request.pin)),
              Attempt::AcquireOf(group(), request.options, request.place) {}

        [[gnu::always_inline]] Value finish() {
            if (this->grant() != nullptr) leave_to_slot();
            return Attempt::AcquireOf::finish();
        }
    };

    KeyedRequest(Pin its_pin, Options its_options, Place its_place) noexcept
        : pin(std::move(its_pin)), options(its_options), place(its_place) {}

    [[nodiscard]] Duration default_limit() const { return pin.group().state.acquire_timeout(); }

    Pin pin;
    [[no_unique_address]] Options options;
    Place place;
};

}  // namespace lend::detail
