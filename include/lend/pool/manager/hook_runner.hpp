#pragma once

#include <atomic>
#include <cstdio>
#include <lend/pool/core/state.hpp>
#include <lend/pool/manager/inventory.hpp>
#include <lend/pool/manager/messages.hpp>
#include <lend/scheduler/threads/helper_threads.hpp>
#include <lend/sync/permits.hpp>

namespace lend::detail {

/// The helpers for a user's plain hooks, where the background scheduler would have to run them.
struct HookThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-helper";
    HookThreads() noexcept : HelperThreads(singleton_name) {}
};

/// Runs the hooks of jobs, and tells the observer what came of them. Never under a lock.
class HookRunner {
public:
    explicit HookRunner(const State& state) : state_(state), hooks_(state.hooks) {}

    /// The hooks that a slot's stage calls for.
    Task<Verdict> job(Slot& slot) {
        const DropReason failure = failure_of(slot.stage());
        if (slot.stage() == Stage::opening) return run(slot, hooks_.open, failure);
        if (slot.stage() == Stage::closing) return run(slot, closer_, failure);
        Task<Verdict> ask_reusable = run(slot, hooks_.reusable, DropReason::not_reusable);
        if (slot.stage() == Stage::resetting)
            return both(run(slot, hooks_.reset, failure), std::move(ask_reusable));
        if (slot.hook.only_reusable) return ask_reusable;
        return both(std::move(ask_reusable), run(slot, hooks_.check, failure));
    }

    [[nodiscard]] static DropReason failure_of(Stage stage) noexcept {
        return stage == Stage::resetting ? DropReason::reset_failed : DropReason::check_failed;
    }

    /// The last that happens to a resource, after its awaitable `close` if it has one.
    void dispose(Slot& slot, TimePoint now) const noexcept {
        destroy(slot);
        if (!state_.observer) return;
        const bool by_holder = slot.reason <= DropReason::detached;
        state_.tell({.kind = Event::Kind::dropped,
                     .duration = now - slot.opened_at,
                     .reason = slot.reason,
                     .text = thrown_text(slot),
                     .resource = slot.id,
                     .tag = by_holder ? slot.lease.tag() : 0,
                     .key = view_of(slot.group->key_text)});
    }

    /// A resource that has opened gets its number here.
    void tell_of_open(Slot& slot, bool opened, Duration took) noexcept {
        Event event{.duration = took, .key = view_of(slot.group->key_text)};
        if (opened) {
            event.resource = slot.id = last_id_.fetch_add(1, std::memory_order_relaxed) + 1;
        } else {
            event.kind = Event::Kind::open_failed;
            event.error = slot.hook.fault ? slot.hook.fault->kind : Errc::open_failed;
            event.text =
                slot.hook.fault ? std::string_view(slot.hook.fault->text) : "out of memory";
        }
        state_.tell(event);
    }

    /// With no observer to hear it, a leak goes to stderr. A `remark` says what is wrong with the
    /// whole pool, of which the lease is an example.
    void tell_of_leak(const CallerInfo& lease, const char* remark = "",
                      bool has_ended = false) const noexcept try {
        state_.tell({.kind = Event::Kind::leak,
                     .duration = lease.age,
                     .text = remark,
                     .file = lease.place.file,
                     .line = lease.place.line,
                     .resource = lease.resource,
                     .tag = lease.tag,
                     .key = view_of(lease.key)});
        if (state_.observer) return;
        std::fprintf(stderr, "lend: pool \"%s\": %s%sthe lease taken at %s %s held for %g s\n",
                     escaped(state_.name).c_str(), remark, *remark != 0 ? "; " : "",
                     text_of(lease).c_str(), has_ended ? "was" : "has been",
                     std::chrono::duration<double>(lease.age.to_chrono()).count());
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is no memory to say it with
    }

private:
    static Task<Verdict> both(Task<Verdict> first, Task<Verdict> second) {
        Verdict verdict = co_await std::move(first);
        if (verdict.reason == DropReason::none) verdict = co_await std::move(second);
        co_return verdict;
    }

    Task<Verdict> run(Slot& slot, const SlotHook& hook, DropReason failure) {
        Result<bool> passed = true;
        const auto call = [&] { return hook.passes(slot); };
        if (hook.awaitable) {
            passed = co_await hook.awaitable(slot).within(slot.hook.limit);
        } else if (hook.plain && on_shared_thread()) {
            const auto helper = co_await helpers_.acquire();
            passed = co_await process_wide<HookThreads>().run(call);
        } else {
            passed = call();
        }
        co_return Verdict{passed.value_or(false) ? DropReason::none : failure, !passed};
    }

    static bool destroy(Slot& slot) noexcept {
        if (!slot.has_resource() || std::exchange(slot.hook.has_closed, true)) return true;
        if (slot.reason != DropReason::detached)
            static_cast<void>(slot.state->hooks.close.passes(slot));
        if (slot.pin.expired()) slot.destroy_resource();
        return true;
    }

    const State& state_;
    const SlotHooks& hooks_;
    // A destructor may block as well as a plain `close`, so the two are one job.
    const SlotHook closer_ = hooks_.close.awaitable ? hooks_.close : SlotHook{destroy, nullptr};
    std::atomic<std::uint64_t> last_id_{0};
    Permits helpers_{HelperThreads::most / 8};  // this pool's share, so that it stalls no other
};

}  // namespace lend::detail
