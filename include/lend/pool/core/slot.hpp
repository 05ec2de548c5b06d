#pragma once

#include <atomic>
#include <cassert>
#include <exception>
#include <lend/base/containers/ordered_list.hpp>
#include <lend/base/place.hpp>
#include <lend/pool/error.hpp>
#include <lend/pool/event.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>

namespace lend::detail {

class State;
struct Group;
struct InPool;
struct Tenant;

/// A slot or a group, which the pool's timer looks at no later than it must, and maybe earlier.
struct Watched : Deadlined {
    explicit Watched(bool group) noexcept : is_group(group) {}

    const bool is_group;
    TimePoint look_at = never;
};

/// Room for one resource, from the start of its open to the end of its destructor.
/// The pool's lock guards it. Whoever holds it, a lease or a hook, may read it without the lock.
/// Its `sequence` orders the idle ones. While it opens, it is a ticket that says when that began.
struct Slot : Link<>, Link<InPool>, Sequenced, Watched {
    enum class Stage : unsigned char { opening, idle, lent, checking, resetting, closing };

    /// What the pool expects of an open or a check that is under way.
    enum class Purpose : unsigned char {
        none,     // a caller runs it, and is out of the queue meanwhile
        supply,   // it covers one waiter, who needs nothing else
        spare,    // a keepalive, or a plain open for `min_idle`: waiters start their own beside it
        stalled,  // it is likely to take long, so nobody counts on it at all
        abandoned,  // an open that is cancelled but has yet to end: it only holds its room
    };

    /// Whether its lease has reached the caller, and with a tag.
    enum class Delivery : unsigned char { pending, done, tagged };

    /// The generation of a resource that has said that it is gone. No group reaches it.
    static constexpr std::uint64_t lost = ~std::uint64_t{0};

    Slot() noexcept : Watched(false) {}
    virtual ~Slot() = default;
    [[nodiscard]] virtual bool has_resource() const noexcept = 0;
    virtual void destroy_resource() noexcept = 0;
    /// Has the resource call `f` when it is lost. False if it is lost already.
    virtual bool call_on_loss(Function<void()> f) noexcept = 0;

    [[nodiscard]] Stage stage() const noexcept { return stage_; }

    /// The one place where a slot changes its stage.
    [[gnu::always_inline]] void enter(Stage next) noexcept {
        assert(can_move(stage_, next));
        stage_ = next;
    }

    /// Keeps what a hook threw.
    void keep(std::exception_ptr exception) noexcept {
        (stage_ == Stage::closing ? thrown_by_close : thrown) = std::move(exception);
    }

    [[nodiscard]] bool is_delivered() const noexcept {
        return delivery.load(std::memory_order_relaxed) != Delivery::pending;
    }

    /// Whether nobody waits for its open or its check any more.
    [[nodiscard]] bool is_given_up() const noexcept {
        return purpose == Purpose::stalled || purpose == Purpose::abandoned;
    }

    /// Of its latest lease.
    [[nodiscard]] std::uint64_t tag() const noexcept {
        return delivery.load(std::memory_order_acquire) == Delivery::tagged ? given_tag : 0;
    }

    /// A check does not interrupt a resource's time of being idle.
    [[nodiscard]] bool is_unused() const noexcept {
        return stage_ == Stage::idle || stage_ == Stage::checking;
    }

    std::shared_ptr<State> state;  // so a lease outlives its pool's handles
    Group* group = nullptr;
    Place place;  // of its lease
    TimePoint lent_at{};
    TimePoint idle_since{};        // while lent: `never` if it went straight to a waiter
    TimePoint good_until = never;  // while idle: it may be lent until then with no check or plan
    std::uint64_t id = 0;          // from 1, once it is open
    std::ptrdiff_t uses = 0;       // leases that have ended
    Duration waited{};             // by its lease
    std::uint64_t generation = 0;  // its group's, when its open began
    std::atomic<Delivery> delivery{Delivery::pending};  // set without the lock, as is the tag
    std::uint64_t given_tag = 0;

    Purpose purpose = Purpose::none;
    DropReason reason = DropReason::none;
    bool only_reusable = false;  // it is being checked, but only `reusable` is due
    bool unsettled = false;      // it is being reset for want of a `give_back`
    bool has_failed = false;     // its holder blames the server
    bool makes_room = false;     // a caller counts on the room that its close will free
    bool is_overdue = false;     // its job's hook has outlasted `limit`, and was not to be stopped
    bool is_urgent = false;      // its holder has a priority above 0, in a pool with `reserved`
    Tenant* tenant = nullptr;    // its holder's, unless that is 0
    TimePoint opened_at{};       // while it opens: when that began
    TimePoint expires_at = never;
    TimePoint checked_at{};           // when it was last known to be good
    std::ptrdiff_t leaking_use = -1;  // the lease that was reported as a leak
    Duration limit = forever;         // for its job's awaitable hook
    Loop* needed_at = nullptr;        // where its job is to run, if not at home
    SharedChain* job = nullptr;       // an open or a check that has begun, to cancel it
    SharedFault fault;                // why its open failed
    std::exception_ptr thrown;
    std::exception_ptr thrown_by_close;
    std::shared_ptr<Slot*>
        self_link;  // how a lost resource finds its slot; null once it is dropped
    std::weak_ptr<std::unique_ptr<Slot>> pin;     // see `pin_for`
    bool is_closed = false;                       // its plain `close` has run
    std::atomic<const Loop*> worked_on{nullptr};  // while the work of a `with` runs there
    Slot* next_in_batch = nullptr;

private:
    [[nodiscard]] static constexpr bool can_move(Stage from, Stage to) noexcept {
        if (from == Stage::closing) return false;
        if (to == Stage::opening) return from == Stage::opening;
        if (to == Stage::checking) return from == Stage::idle;
        if (to == Stage::resetting) return from == Stage::lent;
        return true;
    }

    Stage stage_ = Stage::opening;
};

/// Some awaitables of other libraries may outlive their task. If the slot is dropped while one that
/// was given its resource still exists, the pin takes it over, and the resource is destroyed later.
template <class D>
[[nodiscard, gnu::always_inline]] inline D&& pin_for(D&& description, [[maybe_unused]] Slot& slot) {
    if constexpr (requires { description.keep(nullptr); }) {
        auto pin = std::make_shared<std::unique_ptr<Slot>>();
        slot.pin = pin;
        description.keep(std::move(pin));
    }
    return std::forward<D>(description);
}

using SlotBatch = Queue<Slot, &Slot::next_in_batch>;

template <class Resource>
struct SlotOf final : Slot {
    static constexpr bool can_be_lost =
        requires(Resource& one, Function<void()> f) { on_loss(one, f); };

    [[nodiscard]] static std::optional<Resource>& resource_in(Slot& slot) noexcept {
        return static_cast<SlotOf&>(slot).resource;
    }

    [[nodiscard]] bool has_resource() const noexcept override { return resource.has_value(); }
    void destroy_resource() noexcept override { resource.reset(); }

    bool call_on_loss([[maybe_unused]] Function<void()> f) noexcept override {
        if constexpr (can_be_lost) return on_loss(*resource, std::move(f));
        return true;
    }

    std::optional<Resource> resource;
};

/// What the hooks of a job have said. Any reason but `none` means that one failed.
struct Verdict {
    DropReason reason = DropReason::none;
    bool timed_out = false;
};

/// A user's hook as a function of a slot: plain, awaitable or absent. It answers whether it passed.
struct SlotHook {
    explicit operator bool() const noexcept { return plain || awaitable; }

    /// Runs the hook if it is plain. One that throws has refused, and the slot keeps the exception.
    [[nodiscard, gnu::always_inline]] bool passes(Slot& slot) const noexcept {
        return !plain || plain(slot);
    }

    Function<bool(Slot&)> plain;
    Function<Task<bool>(Slot&)> awaitable;
    bool blocks = false;  // it is awaitable through `blocking`, so nothing can cancel it
};

/// All that a pool needs to know of its resource's type, so that the rest is compiled only once.
struct SlotHooks {
    /// Whether the hook that a slot's stage calls for is awaitable.
    [[nodiscard]] bool awaits(const Slot& slot) const noexcept {
        using Stage = Slot::Stage;
        if (slot.stage() == Stage::checking) return check.awaitable && !slot.only_reusable;
        if (slot.stage() == Stage::opening) return static_cast<bool>(open.awaitable);
        return static_cast<bool>((slot.stage() == Stage::resetting ? reset : close).awaitable);
    }

    /// Whether that hook is an open or a check that nothing can cancel.
    [[nodiscard]] bool may_outlast_its_caller(const Slot& slot) const noexcept {
        if (slot.stage() == Slot::Stage::checking) return check.blocks && !slot.only_reusable;
        return slot.stage() == Slot::Stage::opening && open.blocks;
    }

    SlotHook open;
    SlotHook reusable;
    SlotHook check;
    SlotHook reset;
    SlotHook close;
    Slot* (*make_slot)() noexcept;  // gives null when memory is out
    bool can_be_lost;
};

}  // namespace lend::detail
