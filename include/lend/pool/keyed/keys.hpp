#pragma once

#include <lend/base/support/hashable.hpp>
#include <lend/pool/hooks.hpp>
#include <lend/pool/keyed/shared_total.hpp>
#include <lend/pool/manager/manager.hpp>

// From a key to its group. Keys are hashed, copied, printed and destroyed outside the pool's lock.

namespace lend::detail {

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

/// Needs the lock. Null if the key holds nothing.
template <Hashable Key>
[[nodiscard]] KeyGroup* find_group(const Manager& pool, const Key& key, std::size_t hash) {
    const auto matches = [&](const Group& group) -> bool { return key_of<Key>(group) == key; };
    return static_cast<const SharedTotal&>(*pool.capacity).find(hash, matches);
}

/// Finds or makes a key's group, and keeps it from being forgotten while a caller needs it.
class Pin {
public:
    template <Hashable Key>
    Pin(Manager& pool, const Key& key) : pool_(pool.state.self.lock(), &pool) {
        auto& total = static_cast<SharedTotal&>(*pool.capacity);
        const std::size_t hash = std::hash<Key>()(key);
        for (std::unique_ptr<KeyGroup> fresh;;
             fresh = std::make_unique<GroupOf<Key>>(pool.state, hash, key)) {
            const Guard guard(pool.state.lock);
            group_ = find_group(pool, key, hash);
            if (group_ == nullptr && fresh) {
                total.add(*fresh);
                group_ = fresh.release();
            }
            if (group_ == nullptr) continue;
            total.pin(*group_);
            return;
        }
    }

    Pin(Pin&& other) noexcept
        : pool_(std::move(other.pool_)), group_(std::exchange(other.group_, nullptr)) {}
    Pin& operator=(Pin&&) = delete;

    [[gnu::always_inline]] ~Pin() {
        if (group_ != nullptr) unpin();
    }

    /// Throws `std::logic_error` once it is moved from.
    [[nodiscard]] Group& group() const { return unspent(group_); }

    /// For a caller who holds one of the group's slots. That keeps the group, and a plan follows
    /// when it goes, so this needs neither the lock nor a plan.
    void leave_to_slot() noexcept {
        std::exchange(group_, nullptr)->pins.fetch_sub(1, std::memory_order_relaxed);
    }

private:
    [[gnu::noinline]] void unpin() noexcept {
        pool_->update([this] {
            group_->pins.fetch_sub(1, std::memory_order_relaxed);
            pool_->inventory.needs_plan(*group_);
        });
    }

    std::shared_ptr<Manager> pool_;
    KeyGroup* group_ = nullptr;
};

}  // namespace lend::detail
