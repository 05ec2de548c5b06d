#pragma once

#include <lend/base/duration.hpp>
#include <lend/task/chain/chain.hpp>
#include <lend/task/modifiers.hpp>

namespace lend {
namespace detail {

class [[nodiscard("await it")]] Sleep : public Modifiers<Sleep> {
public:
    using Value = void;

    class Operation final : Wait, Timer {
    public:
        explicit Operation(const Sleep& sleep) noexcept : span_(sleep.span_) {}

        Step start(Chain& chain) noexcept {
            if (span_ <= Duration()) return Step::proceed;
            chain_ = &chain;
            chain.loop().timers().add(*this, after(chain.loop().tick(), span_));
            return chain.suspend(*this);
        }

        static void finish() noexcept {}

    private:
        void expire() noexcept override { chain_->wake(); }

        void cancel(Cancellation&) noexcept override {
            if (!armed()) return;
            chain_->loop().timers().remove(*this);
            outcome_ = Step::unwind;
            chain_->wake();
        }

        Step woken(Chain&) noexcept override { return outcome_; }

        Duration span_;
        Chain* chain_ = nullptr;
        Step outcome_ = Step::proceed;
    };

    explicit Sleep(Duration span) noexcept : span_(span) {}

private:
    Duration span_;
};

class [[nodiscard("await it")]] YieldWait : public Modifiers<YieldWait> {
public:
    using Value = void;

    struct Operation {
        explicit Operation(const YieldWait&) noexcept {}
        static Step start(Chain& chain) noexcept { return chain.yield(true); }
        static void finish() noexcept {}
    };

    YieldWait() noexcept {}  // NOLINT(modernize-use-equals-default): no aggregate, for GCC 12
};

}  // namespace detail

/// Waits at least `span`; zero or less does not wait.
inline detail::Sleep sleep(Duration span) noexcept { return detail::Sleep(span); }

/// Lets the other ready tasks run first.
inline detail::YieldWait yield() noexcept { return {}; }

}  // namespace lend
