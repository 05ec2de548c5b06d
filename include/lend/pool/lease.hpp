#pragma once

#include <lend/base/config.hpp>
#include <lend/pool/core/give_back.hpp>
#include <utility>

namespace lend {
namespace detail {
class Acquire;
}

/// The use of one resource. It ends exactly once, on any thread, and may outlive its pool.
/// Only `give_back` keeps the resource: every other way out drops it, so a half-finished
/// exchange never reaches the next borrower.
template <class Resource>
class [[nodiscard("dropping a lease discards its resource")]] Lease {
public:
    Lease(Lease&& other) noexcept
        : id_(other.id_),
          earlier_uses_(other.earlier_uses_),
          slot_(std::exchange(other.slot_, nullptr)),
          untouched_(other.untouched_),
          idle_for_(other.idle_for_) {}

    // A compiler quotes these lines to whoever copies a lease.
    Lease(const Lease&) = delete;             // lend: write std::move(lease), or take a Lease&
    Lease& operator=(const Lease&) = delete;  // lend: write std::move(lease), or take a Lease&

    Lease& operator=(Lease&& other) noexcept {
        Lease old(std::move(other));
        std::swap(slot_, old.slot_);
        std::swap(id_, old.id_);
        std::swap(idle_for_, old.idle_for_);
        std::swap(earlier_uses_, old.earlier_uses_);
        std::swap(untouched_, old.untouched_);
        return *this;
    }

    [[gnu::always_inline]] ~Lease() {
        if (slot_ != nullptr) [[unlikely]] {
            detail::end_lease(*slot_, untouched_ ? DropReason::none : DropReason::unsettled);
        }
    }

    /// Aborts with a message once the lease has ended.
    [[nodiscard, gnu::always_inline]] Resource& resource() const noexcept {
        if (slot_ == nullptr) detail::die("resource() on a lease that has ended or was moved from");
        if (untouched_) untouched_ = false;
        return *detail::SlotOf<Resource>::resource_in(*slot_);
    }

    /// Whether the resource has been lent before.
    [[nodiscard]] bool reused() const noexcept { return earlier_uses_ != 0; }

    /// The resource's number in its pool, from 1.
    [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

    /// How long the resource had been idle. A check does not interrupt that time.
    [[nodiscard]] Duration idle_for() const noexcept { return std::max(idle_for_, Duration()); }

    /// Keeps the resource for the next caller, if the pool runs and its hooks agree.
    [[gnu::always_inline]] void give_back() noexcept {
        if (detail::Slot* slot = std::exchange(slot_, nullptr))
            detail::GiveBack::enter(*slot->state, *slot);
    }

    /// Drops the resource.
    void discard() noexcept { end(DropReason::discarded); }

    /// Drops the resource, and blames its server. That counts toward `fail_fast_after` as a failed
    /// open does, until some lease is given back.
    void fail() noexcept {
        if (slot_ != nullptr) slot_->lease.has_failed = true;
        discard();
    }

    /// What destruction does: drops the resource, or resets it under `reset_unsettled`.
    void close() noexcept { end(DropReason::unsettled); }

    /// Takes the resource out of the pool and frees its slot. The `close` hook does not run.
    [[nodiscard]] Resource detach() {
        static_assert(!detail::Immovable<Resource>, "lend: detach moves the resource");
        Resource taken(std::move(resource()));
        end(DropReason::detached);
        return taken;
    }

private:
    friend detail::Acquire;

    /// For a lease that may be dropped on its way to the caller: until its resource is reached,
    /// destroying it does no harm, and passes the resource on.
    friend void pass_on_if_untouched(Lease& lease) noexcept { lease.untouched_ = true; }

    /// For a lease that has not ended: false if its resource came straight from an open or from
    /// its last holder. Unlike `idle_for`, it does not depend on the grain of a clock.
    friend bool had_been_idle(const Lease& lease) noexcept {
        return lease.slot_->idle_since != detail::never;
    }

    /// For a lease that has not ended.
    friend detail::Slot& slot_of(const Lease& lease) noexcept { return *lease.slot_; }

    explicit Lease(detail::Slot& slot) noexcept
        : id_(slot.id),
          earlier_uses_(slot.uses),
          slot_(&slot),
          idle_for_(slot.lease.began - slot.idle_since) {}

    void end(DropReason reason) noexcept {
        if (detail::Slot* slot = std::exchange(slot_, nullptr)) detail::end_lease(*slot, reason);
    }

    // In this order GCC copies the first two from the slot as one, and packs no others.
    std::uint64_t id_;
    std::ptrdiff_t earlier_uses_;
    detail::Slot* slot_;
    mutable bool untouched_ = false;
    Duration idle_for_;  // below zero if it was never idle
};

}  // namespace lend
