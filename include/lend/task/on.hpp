#pragma once

#include <lend/base/platform/lock.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <new>
#include <system_error>
#include <utility>

namespace lend {
namespace detail {

/// The request that another thread's loop start a root. The sender can take it back until that loop
/// gets to it, so a limit need not wait for a loop that is busy. It is on the heap because it then
/// stays in that loop's queue.
class RemoteStart final : Work {
public:
    enum class State : unsigned char { queued, started, refused, revoked };

    /// Null if `loop` refuses it. If it refuses the root later, `sender` is woken.
    [[nodiscard]] static std::shared_ptr<RemoteStart> send(Root& root, Loop& loop, Chain& sender,
                                                           Tree::Visit& visit) {
        auto start = std::make_shared<RemoteStart>(root, sender, visit);
        root.bind(loop);
        start->self_ = start;
        if (loop.try_post(*start)) return start;
        return start->self_ = nullptr;
    }

    RemoteStart(Root& root, Chain& sender, Tree::Visit& visit) noexcept
        : root_(root), sender_(sender), visit_(visit), owner_(sender.owner()) {}

    /// Gives the state that it was in.
    State revoke() noexcept {
        const Guard guard(lock_);
        if (state_ != State::queued) return state_;
        visit_.end();
        return std::exchange(state_, State::revoked);
    }

private:
    [[nodiscard]] const void* owner() const noexcept override { return owner_; }

    void run() noexcept override {
        const std::shared_ptr<RemoteStart> self = std::move(self_);
        {
            const Guard guard(lock_);
            if (state_ == State::revoked) return;
            state_ = root_.loop().admit(root_) ? State::started : State::refused;
            if (state_ == State::refused) visit_.end();
        }
        state_ == State::started ? root_.start_now(root_.loop()) : sender_.wake();
    }

    Root& root_;
    Chain& sender_;
    Tree::Visit& visit_;  // ended here if the root never starts
    const void* const owner_;
    std::shared_ptr<RemoteStart> self_;  // while it is queued
    Lock lock_;                          // guards the state
    State state_ = State::queued;
};

template <Description D>
class [[nodiscard("await it")]] On : public Modifiers<On<D>> {
public:
    using Value = typename D::Value;

    class Operation final : Wait, Branch<D, Root> {
    public:
        static constexpr bool revocable = Revocable<typename D::Operation>;

        explicit Operation(On&& on) : Branch<D, Root>(std::move(on.inner_)), there_(*on.there_) {}

        Step start(Chain& parent) noexcept {
            parent_ = &parent;
            // A time on a virtual clock means nothing on any other.
            const Loop& here = parent.loop();
            const bool same_clock = &here == &there_ || !(here.is_simulated || there_.is_simulated);
            this->set_context(parent.tree(), same_clock ? parent.deadline() : never);
            if (&here != &there_) visit_.begin(parent.tree(), there_);
            if (!depart(parent)) {
                visit_.end();
                return Step::proceed;
            }
            if (&there_ != &parent.loop()) ++parent.loop().awaited_outside;
            return parent.suspend(*this);
        }

        /// A caller with no executor needs no other than this one.
        [[nodiscard]] bool launch_at_home(Root& root) noexcept { return root.launch(there_); }

        Value finish() {
            if (!finished_) throw std::system_error(Errc::closed, "lend::on: the executor ended");
            return Branch<D, Root>::finish();
        }

    private:
        /// False if the other executor has ended.
        [[nodiscard]] bool depart(Chain& parent) noexcept try {
            if (&parent.loop() == &there_ || Shielded<typename D::Operation>) {
                return this->launch(there_);
            }
            start_ = RemoteStart::send(*this, there_, parent, visit_);
            return start_ != nullptr;
        } catch (const std::bad_alloc&) {
            return this->launch(there_);
        }

        void cancel(Cancellation& cancellation) noexcept override {
            using enum RemoteStart::State;
            const RemoteStart::State state = start_ ? start_->revoke() : started;
            if (state == queued) departed(false);
            if (state == started) this->request_cancel(cancellation.abandons());
        }

        void departed(bool finished) noexcept override {
            visit_.end();
            finished_ = finished;
            if (!finished) this->reset();
            parent_->wake();
        }

        Step woken(Chain& parent) noexcept override {
            if (&there_ != &parent.loop()) --parent.loop().awaited_outside;
            parent.note_effect(this->effect());
            return parent.cancelled() && (!finished_ || revocable) ? Step::unwind : Step::proceed;
        }

        Loop& there_;
        Chain* parent_ = nullptr;
        std::shared_ptr<RemoteStart> start_;
        Tree::Visit visit_;
        bool finished_ = false;
    };

    On(Loop& there, D inner) : there_(&there), inner_(std::move(inner)) {}

private:
    Loop* there_;
    D inner_;
};

}  // namespace detail

/// Runs `awaitable` on `executor` and continues here. Cancellation follows it there.
/// If that executor is destroyed first, this throws `std::system_error` with `closed`.
template <detail::Awaitable A>
detail::On<detail::Described<A>> on(Executor& executor, A awaitable) {
    return {detail::loop_of(executor), detail::describe(std::move(awaitable))};
}

}  // namespace lend
