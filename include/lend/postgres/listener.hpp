#pragma once

#include <lend/postgres/listening/subscription.hpp>
#include <lend/postgres/notification.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend::pg {

/// Receives what NOTIFY sends, over a connection of its own that it keeps up from the moment that
/// it is made. It lives on lend's background thread, and any thread may use it.
class Listener {
public:
    /// A channel is named exactly as for `pg_notify`. Throws `std::invalid_argument` for a name
    /// that cannot be one, or naming an option that makes no sense.
    Listener(std::string_view conninfo, const std::vector<std::string>& channels,
             ListenerOptions options = {})
        : subscription_(detail::pq::Subscription::start(conninfo, channels, options)) {}

    Listener(Listener&&) noexcept = default;

    Listener& operator=(Listener&& other) noexcept {
        Listener old(std::move(other));
        subscription_.swap(old.subscription_);
        return *this;
    }

    /// It hangs up, and answers those who wait with `closed`.
    ~Listener() {
        if (subscription_) subscription_->stop();
    }

    /// The next notification, oldest first. Cancelling it loses none. It gives an error while it
    /// has never been able to listen, or if the server refuses it, and goes on trying.
    Task<Result<Notification>> next() const {
        return detail::pq::Subscription::next(subscription_);
    }

    /// Ends once it listens, so that what is sent from then on will come.
    Task<Result<void>> ready() const { return detail::pq::Subscription::ready(subscription_); }

    /// False from when it finds that its server is gone, until it listens again.
    [[nodiscard]] bool is_listening() const noexcept {
        return subscription_ && subscription_->is_listening();
    }

private:
    std::shared_ptr<detail::pq::Subscription> subscription_;
};

}  // namespace lend::pg
