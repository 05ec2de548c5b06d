#pragma once

#include <concepts>
#include <cstddef>
#include <lend/base/containers/ordered_list.hpp>

namespace lend::detail {

/// One who waits for `permits` permits. Its `sequence` is its ticket: lower is older.
template <class W>
concept PermitWaiter = std::derived_from<W, Sequenced> && requires(const W& waiter) {
    { waiter.permits } -> std::convertible_to<std::ptrdiff_t>;
};

/// A count of permits and those who wait for them. It decides who is next, and nothing else: it
/// has no lock and wakes nobody.
///
/// It is fair because permits go only to the oldest waiter, and a newcomer takes none while anyone
/// waits. So a large request is not starved by small ones.
template <class W, class Tag = void>
class PermitQueue {
public:
    explicit PermitQueue(std::ptrdiff_t available = 0) noexcept : available_(available) {
        static_assert(PermitWaiter<W>);
    }

    /// Negative while more permits are held than exist.
    [[nodiscard]] std::ptrdiff_t available() const noexcept { return available_; }
    [[nodiscard]] std::ptrdiff_t waiting() const noexcept { return waiters_.size(); }
    [[nodiscard]] bool has_waiters() const noexcept { return !waiters_.empty(); }

    /// Whether a newcomer may have `count` permits at once.
    [[nodiscard]] bool can_take(std::ptrdiff_t count) const noexcept {
        return !has_waiters() && count <= available_;
    }

    void take(std::ptrdiff_t count) noexcept { available_ -= count; }
    void release(std::ptrdiff_t count) noexcept { available_ += count; }

    /// Queues a waiter whose ticket is the newest.
    void enqueue(W& waiter) noexcept { waiters_.push_back(waiter); }
    /// Queues a waiter at the place that its ticket gives it.
    void requeue(W& waiter) noexcept { waiters_.insert(waiter); }
    void remove(W& waiter) noexcept { waiters_.remove(waiter); }

    /// Dequeues the oldest waiter with its permits, if they are there.
    [[nodiscard]] W* serve() noexcept {
        if (!has_waiters() || oldest().permits > available_) return nullptr;
        take(oldest().permits);
        return &waiters_.pop_front();
    }

    /// For one who is served with something that never became a permit.
    [[nodiscard, gnu::always_inline]] W& pop_oldest() noexcept { return waiters_.pop_front(); }

    [[nodiscard]] W& oldest() const noexcept { return waiters_.front(); }
    /// The waiter with `position` others before it, or null.
    [[nodiscard]] W* at(std::ptrdiff_t position) const noexcept { return waiters_.at(position); }
    /// Null after the newest.
    [[nodiscard]] W* behind(W& waiter) const noexcept { return waiters_.next(waiter); }

    /// Whether a waiter is one of the first `count`.
    [[nodiscard]] bool is_among_first(const W& waiter, std::ptrdiff_t count) const noexcept {
        const W* const beyond = at(count);
        return beyond == nullptr || waiter.sequence < beyond->sequence;
    }

private:
    OrderedList<W, Tag> waiters_;
    std::ptrdiff_t available_;
};

}  // namespace lend::detail
