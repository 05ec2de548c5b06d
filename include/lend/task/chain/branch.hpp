#pragma once

#include <atomic>
#include <concepts>
#include <lend/base/platform/lock.hpp>
#include <lend/base/result.hpp>
#include <lend/task/chain/chain.hpp>
#include <optional>
#include <utility>

// The kinds of chain. Each is started with one operation, and tells its owner when it has ended.

namespace lend::detail {

template <class D>
[[nodiscard]] auto share_of([[maybe_unused]] const D& description) noexcept {
    if constexpr (Borrowing<D>) {
        return description.share();
    } else {
        return Nothing();
    }
}

/// A chain of kind `Kind` that runs one description.
template <Description D, std::derived_from<Chain> Kind>
class Branch : public Kind {
public:
    using Operation = typename D::Operation;

    explicit Branch(D&& description)
        : share_(share_of(description)), operation_(std::in_place, std::move(description)) {}

    /// The result of a chain that finished.
    typename D::Value finish() { return operation_->finish(); }

    /// Lets go of what an unwound operation holds, without waiting for the owner to end.
    void reset() noexcept {
        operation_.reset();
        share_ = {};
    }

protected:
    ~Branch() = default;

    [[nodiscard]] Operation& operation() noexcept { return *operation_; }

    Step begin() noexcept override {
        if (this->is_abandoned() || (this->cancelled() && !Shielded<Operation>)) {
            return Step::unwind;
        }
        return operation_->start(*this);
    }

private:
    [[no_unique_address]] decltype(share_of(std::declval<D>())) share_;
    std::optional<Operation> operation_;
};

/// A chain that only its own loop cancels, so no request to cancel can be on its way.
class LocalChain : public Chain {
protected:
    ~LocalChain() = default;

    virtual void completed(bool finished) noexcept = 0;
    void ended(bool finished) noexcept final { completed(finished); }
};

/// A chain that any thread may cancel.
class SharedChain : public Chain {
public:
    /// Any thread, from the chain's start until its owner learns that it has completed.
    void request_cancel(bool abandons = false) noexcept {
        {
            const Guard guard(lock_);
            if (ended_) return;
            abandons_ = abandons_ || abandons;
            if (this_threads_loop() != &loop()) return post_request();
        }
        Cancellation(*this, abandons).spread();
    }

    /// The same, but never within the call, so the caller may hold a lock.
    void cancel_soon() noexcept {
        const Guard guard(lock_);
        if (!ended_) post_request();
    }

protected:
    ~SharedChain() = default;

    /// The chain has ended and no request is on its way. It may be destroyed in here.
    virtual void completed(bool finished) noexcept = 0;

    /// Readies a chain that has completed for another start.
    void reopen() noexcept {
        forget_cancellation();
        const Guard guard(lock_);
        ended_ = false;
    }

    void ended(bool finished) noexcept final {
        {
            const Guard guard(lock_);
            ended_ = true;
            finished_ = finished;
            if (requested_) return;
        }
        completed(finished);
    }

private:
    struct Request final : Work {
        explicit Request(SharedChain& owner) noexcept : chain(owner) {}
        void run() noexcept override { chain.deliver(); }
        [[nodiscard]] bool is_abandoned() const noexcept override { return chain.abandons_; }
        [[nodiscard]] const void* owner() const noexcept override { return chain.owner(); }
        SharedChain& chain;
    };

    void post_request() noexcept {
        if (!std::exchange(requested_, true)) loop().post(request_);
    }

    void deliver() noexcept {
        lock_.lock();
        requested_ = false;
        const bool abandons = abandons_;
        lock_.unlock();
        if (ended_) return completed(finished_);
        Cancellation(*this, abandons).spread();
    }

    Request request_{*this};
    Lock lock_;  // guards the flags; only the chain's loop writes `ended_` and `finished_`
    bool requested_ = false;
    std::atomic<bool> abandons_{false};
    bool ended_ = false;
    bool finished_ = false;
};

/// A chain with no parent on its loop. The loop cancels it before being destroyed.
class Root : public SharedChain, public Resident {
public:
    /// Any thread. False if `loop` does not admit it.
    [[nodiscard]] bool launch(Loop& loop, bool by_choice = false) noexcept {
        if (!loop.admit(*this, by_choice)) return false;
        start_on(loop);
        return true;
    }

protected:
    ~Root() = default;

    /// The root has left its loop. It may be destroyed in here.
    virtual void departed(bool finished) noexcept = 0;

    bool leave(Ending why) noexcept override {
        if (why == Ending::run_returns) return false;
        cancel();
        return true;
    }

private:
    [[nodiscard]] bool is_task() const noexcept final { return true; }

    void completed(bool finished) noexcept final {
        loop().release(*this);
        departed(finished);
    }
};

}  // namespace lend::detail
