#pragma once

#include <atomic>
#include <cassert>
#include <exception>
#include <lend/base/containers/ordered_list.hpp>
#include <lend/base/place.hpp>
#include <lend/pool/core/boxing.hpp>
#include <lend/pool/core/watcher.hpp>
#include <lend/pool/error.hpp>
#include <lend/pool/options.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>

namespace lend::detail {

class State;
struct Group;
struct InPool;

/// A slot or a group, which the pool's timer looks at no later than it must, and maybe earlier.
struct Reminder : Deadlined {
    explicit Reminder(bool group) noexcept : is_group(group) {}

    const bool is_group;
    TimePoint look_at = never;  // `Inventory` sets it
};

/// A slot's stages. state.hpp draws them.
enum class Stage : unsigned char {
    opening,
    idle,
    lent,
    checking,
    resetting,
    closing,
    loose,  // the slow path has it in hand, and moves it on before it releases the lock
    gone,
};

/// What the pool expects of an open or a check that is under way.
enum class Purpose : unsigned char {
    supply,     // it covers one waiter, who needs nothing else
    spare,      // a keepalive, or a plain open for `min_idle`: waiters start their own beside it
    stalled,    // it is likely to take long, so nobody counts on it at all
    abandoned,  // it is cancelled but has yet to end: it only holds its room
    none,       // a caller runs it, and is out of the queue meanwhile; or there is none
};

/// A slot's latest lease. `State::lend` begins it, and from then on it is its holder's to write.
struct LeaseRecord {
    enum class Delivery : unsigned char { pending, done, tagged };

    /// The grant has reached its caller. It needs no lock.
    [[gnu::always_inline]] void deliver(const AcquireOptions* asked) noexcept {
        if (asked == nullptr) return delivery.store(Delivery::done, std::memory_order_relaxed);
        given_tag = asked->tag;
        delivery.store(Delivery::tagged, std::memory_order_release);
    }

    [[nodiscard]] bool is_delivered() const noexcept {
        return delivery.load(std::memory_order_acquire) != Delivery::pending;
    }

    [[nodiscard]] std::uint64_t tag() const noexcept {
        return delivery.load(std::memory_order_acquire) == Delivery::tagged ? given_tag : 0;
    }

    Place place;
    TimePoint began{};
    Duration waited{};
    std::atomic<Delivery> delivery{Delivery::pending};
    bool is_unsettled = false;  // it ended with no `give_back`, and no reset has made up for that
    bool has_failed = false;    // its holder blames the server
    bool is_reset = false;      // on its way back, so that no reset is due
    std::uint64_t given_tag = 0;
    std::atomic<const Loop*> worked_on{nullptr};  // while the work of a `with` runs there
};

/// The hooks that a slot's stage calls for. `Inventory` sets them up, and whoever runs them fills
/// in what came of it.
struct HookRecord {
    void cancel() const noexcept {
        if (job != nullptr) job->cancel_soon();
    }

    Duration limit = forever;    // for an awaitable one
    Loop* needed_at = nullptr;   // where they are to run, if not at home
    bool only_reusable = false;  // it is being checked, but only `reusable` is due
    bool is_overdue = false;     // one has outlasted `limit`, and was not to be stopped
    bool has_closed = false;     // the plain `close` has run
    SharedChain* job = nullptr;  // an open or a check that has begun, to cancel it
    SharedFault fault;           // why the open failed
    std::exception_ptr thrown;
    std::exception_ptr thrown_by_close;
};

/// Room for one resource, from the start of its open to the end of its destructor.
/// The pool's lock guards it. Whoever holds it, a lease or a hook, may read it without the lock.
/// Its `sequence` orders the idle ones. While it opens, it is a ticket that says when that began.
struct Slot : Link<>, Link<InPool>, Sequenced, Reminder {
    /// The generation of a resource that has said that it is gone. No group reaches it.
    static constexpr std::uint64_t lost = ~std::uint64_t{0};

    Slot() noexcept : Reminder(false) {}
    virtual ~Slot() = default;

    [[nodiscard]] virtual bool has_resource() const noexcept = 0;
    virtual void destroy_resource() noexcept = 0;
    /// Has the resource call `f` when it is lost. False if it is lost already.
    virtual bool call_on_loss(Function<void()> f) noexcept = 0;

    [[nodiscard]] Stage stage() const noexcept { return stage_; }
    [[nodiscard]] Purpose purpose() const noexcept { return purpose_; }

    /// Of one that is loose: the stage that it has left.
    [[nodiscard]] Stage came_from() const noexcept {
        assert(stage_ == Stage::loose);
        return came_from_;
    }

    /// The one place where a slot changes its stage.
    [[gnu::always_inline]] void enter(Stage next) noexcept {
        assert(can_move(stage_ == Stage::loose ? came_from_ : stage_, next));
        if (next == Stage::loose) came_from_ = stage_;
        stage_ = next;
    }

    /// Keeps what a hook has thrown. Out of line, so that a call of a hook saves fewer registers.
    [[gnu::noinline]] void keep_current_exception() noexcept {
        thrown() = std::current_exception();
    }

    [[nodiscard]] std::exception_ptr& thrown() noexcept {
        return stage_ == Stage::closing ? hook.thrown_by_close : hook.thrown;
    }

    /// Whether nobody waits for its open or its check any more.
    [[nodiscard]] bool is_given_up() const noexcept {
        return purpose_ == Purpose::stalled || purpose_ == Purpose::abandoned;
    }

    // Set as its open begins or ends.
    std::shared_ptr<State> state;  // so a lease outlives its pool's handles
    Group* group = nullptr;
    std::uint64_t generation = 0;  // its group's, when its open began
    TimePoint opened_at{};         // while it opens: when that began
    TimePoint expires_at = never;
    std::uint64_t id = 0;  // from 1, once it is open

    // `State` keeps these.
    std::ptrdiff_t uses = 0;       // leases that have ended
    TimePoint good_until = never;  // while idle: it may be lent until then with no check or plan
    TimePoint idle_since{};        // while lent: `never` if it went straight to a waiter
    TimePoint checked_at{};        // when it was last known to be good

    LeaseRecord lease;
    HookRecord hook;
    DropReason reason = DropReason::none;      // `Inventory::drop` sets it
    bool makes_room = false;                   // for `SharedTotal`: a caller counts on its close
    std::ptrdiff_t leaking_use = -1;           // for `Planner`: the lease that it has reported
    std::shared_ptr<Slot*> self_link;          // how a lost resource finds it; null once dropped
    std::weak_ptr<std::unique_ptr<Slot>> pin;  // see `pin_for`
    Stamp stamp;
    Holder holder;  // for `Order`
    Slot* next_in_batch = nullptr;

private:
    friend class UnderWay;  // it owns the purpose

    [[nodiscard]] static constexpr bool can_move(Stage from, Stage to) noexcept {
        if (to == Stage::loose) return from != Stage::gone;
        if (to == Stage::gone) return from == Stage::opening || from == Stage::closing;
        if (to == Stage::checking) return from == Stage::idle;
        if (to == Stage::resetting) return from == Stage::lent;
        return to != Stage::opening && from != Stage::closing && from != Stage::gone;
    }

    Purpose purpose_ = Purpose::none;
    Stage stage_ = Stage::opening;
    Stage came_from_ = Stage::opening;
};

/// Some awaitables of other libraries may outlive their task. If the slot is dropped while one that
/// was given its resource still exists, the pin takes it over, and the resource is destroyed later.
template <class D>
[[nodiscard, gnu::always_inline]] inline D&& pin_for(D&& description, [[maybe_unused]] Slot& slot) {
    if constexpr (MayOutliveItsTask<D>) {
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

    [[nodiscard]] static Box<Resource>& resource_in(Slot& slot) noexcept {
        return static_cast<SlotOf&>(slot).resource;
    }

    [[nodiscard]] bool has_resource() const noexcept override {
        return static_cast<bool>(resource);
    }
    void destroy_resource() noexcept override { resource.reset(); }

    bool call_on_loss([[maybe_unused]] Function<void()> f) noexcept override {
        if constexpr (can_be_lost) return on_loss(*resource, std::move(f));
        return true;
    }

    Box<Resource> resource;
};

/// A user's hook as a function of a slot: plain, awaitable or absent. It answers whether it passed.
struct SlotHook {
    explicit operator bool() const noexcept { return plain || awaitable; }

    [[nodiscard]] bool can_be_cancelled() const noexcept { return awaitable && !blocks; }

    /// Runs the hook if it is plain. One that throws has refused, and the slot keeps the exception.
    [[nodiscard, gnu::always_inline]] bool passes(Slot& slot) const noexcept {
        return !plain || plain(slot);
    }

    Function<bool(Slot&)> plain;
    Function<Task<bool>(Slot&)> awaitable;
    // lend's own awaitable reset: true if it has needed no job. It is told whether the pool's
    // home is the background thread.
    Function<bool(Slot&, bool)> at_once{};
    bool blocks = false;    // it is awaitable through `blocking`, so nothing can cancel it
    bool is_brief = false;  // it is lend's own and plain, and so may run on the background thread
};

/// All that a pool needs to know of its resource's type, so that the rest is compiled only once.
struct SlotHooks {
    /// Whether the hook that a slot's stage calls for is awaitable.
    [[nodiscard]] bool awaits(const Slot& slot) const noexcept {
        if (slot.stage() == Stage::checking) return check.awaitable && !slot.hook.only_reusable;
        if (slot.stage() == Stage::opening) return static_cast<bool>(open.awaitable);
        return static_cast<bool>((slot.stage() == Stage::resetting ? reset : close).awaitable);
    }

    /// Whether that hook is an open or a check that nothing can cancel.
    [[nodiscard]] bool may_outlast_its_caller(const Slot& slot) const noexcept {
        if (slot.stage() == Stage::checking) return check.blocks && !slot.hook.only_reusable;
        return slot.stage() == Stage::opening && open.blocks;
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
