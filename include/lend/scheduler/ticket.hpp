#pragma once

#include <lend/scheduler/home/callback_wait.hpp>
#include <memory>
#include <utility>

namespace lend {

/// Stands for a wait that `HostExecutor::start` has begun. Destroying it cancels the wait, and its
/// callback is then never called; if another thread is in that already, it waits for it. It may
/// outlive its executor.
class [[nodiscard("destroying it cancels the wait; keep it, or call detach()")]] Ticket {
public:
    Ticket() = default;
    Ticket(Ticket&&) noexcept = default;

    Ticket& operator=(Ticket&& other) noexcept {
        Ticket old(std::move(other));
        wait_.swap(old.wait_);
        return *this;
    }

    ~Ticket() {
        if (wait_) wait_->cancel_callback();
    }

    /// Lets the wait go on by itself, until it ends or its executor does.
    void detach() noexcept { wait_ = nullptr; }

private:
    friend class HostExecutor;

    explicit Ticket(std::shared_ptr<detail::Withdrawable> wait) noexcept : wait_(std::move(wait)) {}

    std::shared_ptr<detail::Withdrawable> wait_;
};

}  // namespace lend
