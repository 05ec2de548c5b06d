#pragma once

#include <lend/pool/manager/inventory.hpp>

namespace lend::detail {

/// Where a group finds room for more slots. The pool's lock guards it.
/// The calls that have a default matter only where several groups share one maximum.
class Capacity {
public:
    virtual ~Capacity() = default;

    /// The most slots that one group may have.
    [[nodiscard]] virtual std::ptrdiff_t group_maximum() const noexcept = 0;
    /// The room that the group could have with nothing closed.
    [[nodiscard]] virtual std::ptrdiff_t free_room(const Group& group) const noexcept = 0;
    /// Drops a good resource that is loose, for the sake of its room.
    virtual void make_room(Slot& slot) noexcept = 0;
    /// The pool's maximum has changed.
    virtual void resized(std::ptrdiff_t growth) noexcept = 0;

    /// Promises a group as much of the room that it wants as it may use now.
    virtual void reserve(Group& group, std::ptrdiff_t wanted) noexcept {
        group.room.resize(wanted);
    }
    /// How much room the other groups would leave it without anyone giving back.
    [[nodiscard]] virtual std::ptrdiff_t within_reach(Group&) noexcept { return unlimited; }
    /// A good resource is loose. True if it has been dropped for the sake of its room.
    [[nodiscard]] virtual bool claims(Slot&) noexcept { return false; }
    virtual void slot_removed(Slot&) noexcept {}
    virtual void reconfigured() noexcept {}
    /// The last that a plan does with a group.
    virtual void planned(Group&) noexcept {}
    /// Called once no group needs a plan. True if one does again.
    [[nodiscard]] virtual bool rebalance() noexcept { return false; }
    /// Why the group lacks room though it is below its maximum, or null.
    [[nodiscard]] virtual const char* remark(const Group&) const noexcept { return nullptr; }
};

/// A `Pool`'s: one group, which has all the room.
class SingleGroup final : public Capacity {
public:
    explicit SingleGroup(Inventory& inventory) noexcept
        : group(inventory.state), inventory_(inventory) {
        inventory.groups.push_back(group);
    }

    static constexpr bool is_keyed = false;

    Group group;

private:
    [[nodiscard]] std::ptrdiff_t group_maximum() const noexcept override {
        return group.state.maximum;
    }

    [[nodiscard]] std::ptrdiff_t free_room(const Group&) const noexcept override {
        return excess(group_maximum(), group.slots.all());
    }

    void make_room(Slot& slot) noexcept override { inventory_.drop(slot, DropReason::made_room); }
    void resized(std::ptrdiff_t) noexcept override {
        group.state.options.maximum = group.state.maximum;
    }

    Inventory& inventory_;
};

}  // namespace lend::detail
