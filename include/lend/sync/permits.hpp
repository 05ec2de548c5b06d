#pragma once

#include <cstddef>
#include <lend/base/platform/lock.hpp>
#include <lend/sync/permit.hpp>
#include <lend/task/queue/queued.hpp>
#include <memory>
#include <optional>
#include <stdexcept>

namespace lend {

/// A counting semaphore that serves its callers oldest first. Any thread may use it.
/// A negative count, anywhere, throws `std::invalid_argument`.
class Permits {
public:
    explicit Permits(std::ptrdiff_t total)
        : state_(std::make_shared<detail::PermitState>(checked(total))) {}
    Permits(const Permits&) = delete;
    Permits& operator=(const Permits&) = delete;
    ~Permits() { close(); }

    /// Waits for all `count` permits at once. Gives `too_large` if that is above the total, now or
    /// after a resize. A cancelled caller takes none.
    detail::QueuedWait<detail::PermitRequest> acquire(std::ptrdiff_t count = 1) {
        return detail::QueuedWait<detail::PermitRequest>({state_, checked(count)});
    }

    /// Never jumps the queue.
    [[nodiscard]] std::optional<Permit> try_acquire(std::ptrdiff_t count = 1) {
        const detail::Guard guard(state_->lock);
        if (!state_->try_take(checked(count))) return std::nullopt;
        return Permit(state_, count);
    }

    [[nodiscard]] std::ptrdiff_t available() const noexcept {
        const detail::Guard guard(state_->lock);
        return state_->queue.available() > 0 ? state_->queue.available() : 0;
    }

    [[nodiscard]] std::ptrdiff_t waiting() const noexcept {
        const detail::Guard guard(state_->lock);
        return state_->queue.waiting();
    }

    /// Permits that are held stay valid, even above a smaller total.
    void resize(std::ptrdiff_t total) {
        detail::Wakes wakes;
        const detail::Guard guard(state_->lock);
        const std::ptrdiff_t growth = checked(total) - state_->total;
        state_->total = total;
        state_->queue.release(growth);
        if (total < state_->largest_request) state_->refuse_too_large(wakes);
        state_->serve(wakes);
    }

    /// Answers `closed` to all who wait and all who come later. Destruction does the same.
    void close() noexcept {
        detail::Wakes wakes;
        const detail::Guard guard(state_->lock);
        state_->closed = true;
        while (auto* const caller = state_->queue.at(0)) {
            state_->refuse(*caller, Errc::closed, wakes);
        }
    }

private:
    static std::ptrdiff_t checked(std::ptrdiff_t count) {
        if (count < 0) throw std::invalid_argument("lend: a count of permits cannot be negative");
        return count;
    }

    std::shared_ptr<detail::PermitState> state_;
};

}  // namespace lend
