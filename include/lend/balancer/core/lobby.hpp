#pragma once

#include <lend/balancer/core/seeker.hpp>
#include <lend/pool/core/order.hpp>

namespace lend::detail::balance {

/// The queue of callers for whom no member has room. It has a pool's order, and sheds as a pool
/// does.
class Lobby : Pinned {
public:
    [[nodiscard]] bool empty() const noexcept { return !queue_.has_waiters(); }
    [[nodiscard]] std::ptrdiff_t size() const noexcept { return queue_.waiting(); }

    /// It keeps the ticket, so one who comes back has its old place.
    void give_ticket(Seeker& seeker) noexcept { seeker.take_ticket(++last_ticket_); }

    /// False if memory is out.
    [[nodiscard]] bool join(Seeker& seeker, TimePoint now) noexcept {
        if (!order_.join(seeker)) return false;
        if (empty()) {
            shedder_ = {};
            shedder_.note_standing(now);
            stall_.begin(now);
        }
        queue_.requeue(seeker);
        seeker.where = Caller::Where::queued;
        return true;
    }

    void leave(Seeker& seeker, TimePoint now) noexcept {
        queue_.remove(seeker);
        order_.leave(seeker, now);
        seeker.where = Caller::Where::outside;
    }

    /// Someone must be waiting.
    [[nodiscard]] Seeker& first() noexcept {
        if (!order_.has_ranked_waiters()) return static_cast<Seeker&>(queue_.oldest());
        return static_cast<Seeker&>(*order_.first_of(order_.next(false), order_.next(true)));
    }

    // A tenant holds a lease from when its caller is sent.

    void note_sent(const AcquireOptions& asked, Holder& holder) noexcept {
        ++leases_;
        if (asked.tenant != 0) order_.note_lent(asked, holder, false);
    }

    void note_ended(Holder& holder, Duration lease, TimePoint now) noexcept {
        --leases_;
        order_.note_lease_ended(holder, lease, now);
        last_end_ = now;
    }

    /// Whom to refuse, now that `newcomer` has made the queue too long.
    [[nodiscard]] Seeker& one_too_many(Seeker& newcomer) noexcept {
        Caller& caller = order_.one_too_many(newcomer);
        order_.blame(caller);
        return static_cast<Seeker&>(caller);
    }

    /// Whom to refuse now, or null. Then `next` is when to ask again.
    [[nodiscard]] Seeker* one_to_shed(Duration shed_after, TimePoint now,
                                      TimePoint& next) noexcept {
        next = never;
        if (empty() || shed_after == forever) return nullptr;
        const auto [caller, due] = order_.next_to_shed(shedder_, shed_after, 0);
        next = due;
        if (due > now) return nullptr;
        order_.blame(*caller);
        return static_cast<Seeker*>(caller);
    }

    /// When to ask `has_stalled`.
    [[nodiscard]] TimePoint stall_due() const noexcept {
        return empty() || stall_.was_reported(last_end_) ? never : stall_.due();
    }

    /// True, once, if callers have long waited and no lease has ended.
    [[nodiscard]] bool has_stalled(TimePoint now) noexcept {
        return stall_due() <= now && stall_.has_lasted(last_end_, now);
    }

private:
    Order::Queue queue_;
    std::ptrdiff_t leases_ = 0;
    Order order_{queue_, leases_};
    Shedder shedder_;
    Stall stall_;
    TimePoint last_end_{};
    std::uint64_t last_ticket_ = Caller::first_ticket;
};

}  // namespace lend::detail::balance
