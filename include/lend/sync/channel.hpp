#pragma once

#include <concepts>
#include <cstddef>
#include <lend/base/result.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/sync/core/channel_state.hpp>
#include <lend/task/chain/fragile.hpp>
#include <lend/task/queue/queued.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace lend {

/// A bounded queue between any number of tasks and threads. Items, senders and receivers all go
/// oldest first, and cancellation neither loses an item nor doubles one.
template <std::move_constructible T>
class Channel {
    using Send = detail::QueuedWait<detail::SendRequest<T>>;
    using Receive = detail::QueuedWait<detail::ReceiveRequest<T>>;

public:
    /// With a capacity of 0, a send waits for its receiver. A negative one throws.
    explicit Channel(std::ptrdiff_t capacity)
        : state_(std::make_shared<detail::ChannelState<T>>(capacity)) {
        detail::Validator("Channel").at_least("capacity", capacity, 0);
    }
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel() { close(); }

    /// Moves from `item` only once it is taken, so a failed send leaves it intact, and it must live
    /// until the send ends. A send that was taken stands, even in a cancelled task.
    Send send(T&& item) {
        detail::refuse_fragile_arguments<T>();
        return Send(request(state_, std::move(item)));
    }

    /// Copies an lvalue at once. An rvalue of another type is treated as above.
    template <std::convertible_to<T> U>
    Send send(U&& item) {
        detail::refuse_fragile_arguments<U>();
        return Send(request(state_, std::forward<U>(item)));
    }

    /// Gives `closed` once the channel is closed and empty.
    Receive receive() noexcept { return Receive({state_}); }

    /// False, with `item` intact, if the channel is full or closed.
    template <std::convertible_to<T> U = T>
    [[nodiscard]] bool try_send(U&& item) {
        detail::Sending<T> attempt(request(uncounted(), std::forward<U>(item)));
        attempt.enter(nullptr, false);
        return attempt.finish().has_value();
    }

    [[nodiscard]] std::optional<T> try_receive() {
        detail::Receiving<T> attempt({uncounted()});
        attempt.enter(nullptr, false);
        if (attempt.refused()) return std::nullopt;
        return *attempt.finish();
    }

    /// Senders get `closed`; what is buffered is still received. Destruction does the same.
    void close() noexcept {
        detail::Wakes wakes;
        const detail::Guard guard(state_->lock);
        state_->closed = true;
        state_->senders.refuse_all(Errc::closed, wakes);
        state_->serve(wakes);
    }

private:
    using Share = std::shared_ptr<detail::ChannelState<T>>;

    /// For an attempt that ends within its call, and so cannot outlive the channel.
    [[nodiscard]] Share uncounted() const noexcept { return Share(Share(), state_.get()); }

    template <class U>
    static detail::SendRequest<T> request(Share state, U&& item) {
        detail::SendRequest<T> made(std::move(state));
        if constexpr (std::is_reference_v<U> || std::is_const_v<U> ||
                      std::is_trivially_copy_constructible_v<U>) {
            made.node->item.emplace(std::forward<U>(item));
        } else {
            made.source = std::addressof(item);
            made.fill = [](detail::ItemNode<T>& node, void* source) {
                node.item.emplace(std::move(*static_cast<U*>(source)));
            };
        }
        return made;
    }

    Share state_;
};

}  // namespace lend
