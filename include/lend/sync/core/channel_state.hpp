#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lend/base/result.hpp>
#include <lend/task/loop/recycled.hpp>
#include <lend/task/queue/queued.hpp>
#include <lend/task/queue/wait_queue.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

// What a `Channel` shares with its waits, and those waits.

namespace lend::detail {

/// Each item has a list node of its own, so that putting one back can never fail.
template <class T>
struct ItemNode : Link<>, RecycledObject {
    std::optional<T> item;
    std::uint64_t number = 0;  // in the order of sending
};

template <class T>
class Sending;
template <class T>
class Receiving;

template <class T>
struct ChannelState : Pinned {
    explicit ChannelState(std::ptrdiff_t size) noexcept : capacity(size) {}

    ~ChannelState() {
        while (!buffer.empty()) delete &buffer.pop_front();
    }

    /// With a capacity of 0, an item passes through the buffer to a receiver who waits.
    [[nodiscard]] bool has_room() const noexcept {
        return buffer.size() < capacity || (buffer.empty() && !receivers.empty());
    }

    /// Matches the oldest items, senders and receivers until none can move.
    void serve(Wakes& wakes) noexcept {
        for (;;) {
            if (!receivers.empty() && try_serve(receivers.front())) {
                wakes.grant(receivers.pop_front());
            } else if (!senders.empty() && try_serve(senders.front())) {
                wakes.grant(senders.pop_front());
            } else {
                break;
            }
        }
        if (closed) receivers.refuse_all(Errc::closed, wakes);
    }

    /// Serves a newcomer in its turn, or refuses it if that is not now and it is not `patient`.
    /// True if it is done: it has not fallen asleep, so its grant wakes nothing.
    template <class Attempt>
    bool join(WaitQueue<Attempt>& queue, Attempt& attempt, bool patient) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        if (closed && std::is_same_v<Attempt, Sending<T>>) {
            attempt.refuse(Errc::closed);
            return true;
        }
        if (queue.empty() && try_serve(attempt)) {
            wakes.grant(attempt);
        } else {
            queue.push_back(attempt);  // `serve` refuses a receiver if the channel is closed
        }
        if (!senders.empty() || !receivers.empty()) serve(wakes);
        if (!attempt.done() && !patient) queue.refuse(attempt, Errc::timed_out, wakes);
        if (!attempt.done()) attempt.fall_asleep();
        return attempt.done();
    }

    [[nodiscard]] bool try_serve(Receiving<T>& receiver) noexcept {
        if (buffer.empty()) return false;
        receiver.node.reset(&buffer.pop_front());
        return true;
    }

    [[nodiscard]] bool try_serve(Sending<T>& sender) noexcept {
        if (!has_room()) return false;
        sender.hand_over();
        return true;
    }

    Lock lock;  // guards all below
    List<ItemNode<T>> buffer;
    WaitQueue<Sending<T>> senders;
    WaitQueue<Receiving<T>> receivers;
    const std::ptrdiff_t capacity;
    std::uint64_t sent = 0;
    bool closed = false;
};

template <class T>
struct SendRequest {
    using Value = Result<void>;
    using Attempt = Sending<T>;

    explicit SendRequest(std::shared_ptr<ChannelState<T>> to)
        : channel(std::move(to)), node(std::make_unique<ItemNode<T>>()) {}

    std::shared_ptr<ChannelState<T>> channel;
    std::unique_ptr<ItemNode<T>> node;
    void* source = nullptr;                              // moved from only once the item is taken
    void (*fill)(ItemNode<T>&, void* source) = nullptr;  // null if the node has its item already
};

template <class T>
class Sending final : public LoneWaiter<Sending<T>> {
public:
    explicit Sending(SendRequest<T>&& request)
        : LoneWaiter<Sending>(unspent(request.channel).lock, unspent(request.channel).senders),
          request_(std::move(request)) {}

    bool enter(Chain* chain, bool patient = true) noexcept {
        this->belong_to(chain);
        return request_.channel->join(request_.channel->senders, *this, patient);
    }

    /// Under the channel's lock.
    void hand_over() noexcept {
        try {
            if (request_.fill != nullptr) request_.fill(*request_.node, request_.source);
            request_.node->number = ++request_.channel->sent;
            request_.channel->buffer.push_back(*request_.node.release());
        } catch (...) {
            error_ = std::current_exception();
        }
    }

    Result<void> finish() const {
        if (error_) std::rethrow_exception(error_);
        return LoneWaiter<Sending>::finish();
    }

private:
    [[nodiscard]] bool stands() const noexcept override { return true; }

    SendRequest<T> request_;
    std::exception_ptr error_;
};

template <class T>
struct ReceiveRequest {
    using Value = Result<T>;
    using Attempt = Receiving<T>;

    std::shared_ptr<ChannelState<T>> channel;
};

template <class T>
class Receiving final : public LoneWaiter<Receiving<T>> {
public:
    static constexpr bool revocable = true;

    explicit Receiving(ReceiveRequest<T>&& request)
        : LoneWaiter<Receiving>(unspent(request.channel).lock, unspent(request.channel).receivers),
          channel_(std::move(request.channel)) {}
    ~Receiving() { forfeit(); }

    bool enter(Chain* chain, bool patient = true) noexcept {
        this->belong_to(chain);
        return channel_->join(channel_->receivers, *this, patient);
    }

    /// Returns the item to its place at the front, even past the capacity.
    void forfeit() noexcept {
        if (!node) return;
        Wakes wakes;
        const Guard guard(channel_->lock);
        channel_->buffer.insert_sorted(*node.release(),
                                       [](const ItemNode<T>& each) { return each.number; });
        channel_->serve(wakes);
    }

    Result<T> finish() {
        if (!node) return fail(this->refusal());
        Result<T> item(std::move(*node->item));
        node.reset();
        return item;
    }

    std::unique_ptr<ItemNode<T>> node;

private:
    std::shared_ptr<ChannelState<T>> channel_;
};

}  // namespace lend::detail
