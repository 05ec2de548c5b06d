#pragma once

#include <lend/base/function.hpp>
#include <lend/base/on_exit.hpp>
#include <lend/scheduler/helper_threads.hpp>
#include <lend/task/signal.hpp>
#include <memory>
#include <utility>

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail {

/// A call on a helper thread that a cancelled task does not wait out, unlike `OnHelperThread`. It
/// may outlive that task, so its function must own all that it uses.
class DetachedCall final : public HelperCall {
public:
    explicit DetachedCall(Function<void()> function) noexcept : function_(std::move(function)) {}

    /// `function` must not throw. It is never called if the task is cancelled before its turn.
    static Task<> make(HelperThreads& helpers, Function<void()> function) {
        const auto call = std::make_shared<DetachedCall>(std::move(function));
        bool is_submitted = false;
        call->self_ = call;
        const OnExit leaving([&] {
            if (!is_submitted || helpers.revoke(*call)) call->self_ = nullptr;
        });
        helpers.submit(*call);
        is_submitted = true;
        co_await until_raised(call->finished_);
    }

private:
    void run() noexcept override {
        const std::shared_ptr<DetachedCall> kept = std::move(self_);
        std::exchange(function_, nullptr)();
        finished_.raise();
    }

    Function<void()> function_;
    Signal finished_;
    std::shared_ptr<DetachedCall> self_;  // until it has run
};

}  // namespace lend::detail

LEND_DETAIL_END_FRAMES
