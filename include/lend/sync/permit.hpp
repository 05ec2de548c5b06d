#pragma once

#include <algorithm>
#include <cstddef>
#include <lend/base/result.hpp>
#include <lend/sync/core/permit_state.hpp>
#include <lend/task/queue/queued.hpp>
#include <memory>
#include <utility>

namespace lend {

/// Permits held. They return when it is destroyed, on any thread, even after their `Permits` is
/// gone.
class [[nodiscard("dropping it returns the permits at once")]] Permit {
public:
    Permit(Permit&&) noexcept = default;

    Permit& operator=(Permit&& other) noexcept {
        Permit old(std::move(other));
        state_.swap(old.state_);
        std::swap(count_, old.count_);
        return *this;
    }

    ~Permit() { release(); }

    /// 0 once released.
    [[nodiscard]] std::ptrdiff_t count() const noexcept { return state_ ? count_ : 0; }

    /// Returns the permits now.
    void release() noexcept {
        if (const auto state = std::exchange(state_, nullptr)) state->release(count_);
    }

private:
    friend class Permits;
    friend detail::PermitAttempt;

    Permit(std::shared_ptr<detail::PermitState> state, std::ptrdiff_t count) noexcept
        : state_(std::move(state)), count_(count) {}

    std::shared_ptr<detail::PermitState> state_;
    std::ptrdiff_t count_;
};

namespace detail {

struct PermitRequest {
    using Value = Result<Permit>;
    using Attempt = PermitAttempt;

    std::shared_ptr<PermitState> state;
    std::ptrdiff_t count;
};

class PermitAttempt final : public PermitCaller {
public:
    static constexpr bool revocable = true;

    explicit PermitAttempt(PermitRequest&& request)
        : PermitCaller(unspent(request.state).lock, request.count),
          state_(std::move(request.state)) {}
    ~PermitAttempt() { forfeit(); }

    bool enter(Chain* chain) noexcept {
        belong_to(chain);
        const Guard guard(state_->lock);
        if (state_->closed || permits > state_->total) {
            refuse(state_->closed ? Errc::closed : Errc::too_large);
            return true;
        }
        granted = state_->try_take(permits);
        if (granted) return true;
        sequence = ++state_->tickets;
        state_->largest_request = std::max(state_->largest_request, permits);
        state_->queue.enqueue(*this);
        fall_asleep();
        return false;
    }

    void interrupt(Errc why) noexcept override {
        Wakes wakes;
        const Guard guard(state_->lock);
        if (done()) return;
        state_->refuse(*this, why, wakes);
        state_->serve(wakes);
    }

    Waiter& waiter() noexcept { return *this; }

    void forfeit() noexcept {
        if (std::exchange(granted, false)) state_->release(permits);
    }

    Result<Permit> finish() noexcept {
        if (!std::exchange(granted, false)) return fail(refusal());
        return Permit(state_, permits);
    }

private:
    std::shared_ptr<PermitState> state_;
};

}  // namespace detail
}  // namespace lend
