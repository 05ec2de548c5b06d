#pragma once

#include <concepts>
#include <coroutine>
#include <lend/base/support/function.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <lend/task/loop/loop.hpp>
#include <lend/task/loop/pick.hpp>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

namespace lend::detail {

/// Runs one wait inside the runtime behind a `resume_on`.
class RuntimeLoop {
public:
    using Post = Function<void(std::coroutine_handle<>)>;

    /// Takes the first turn on this thread, and calls `first` in it.
    virtual void begin(Function<void(Loop&)> first) = 0;
    /// In a turn, which is then the last. `coroutine` is resumed after it.
    virtual void end_with(std::coroutine_handle<> coroutine) noexcept = 0;
    /// Nothing is posted once this has returned. What is left runs on the background thread.
    virtual void leave_runtime() noexcept = 0;

protected:
    ~RuntimeLoop() = default;
};

/// Null once the program is exiting.
[[nodiscard]] std::shared_ptr<RuntimeLoop> make_runtime_loop(RuntimeLoop::Post post);

struct ResumeHere {
    void operator()(std::coroutine_handle<> coroutine) const { coroutine.resume(); }
};

/// What `co_await` makes of a lend wait in another library's coroutine. Movable until awaited.
/// `post` is given the coroutine when a wait for which it was suspended ends.
template <Description D, std::invocable<std::coroutine_handle<>> Post = ResumeHere>
class [[nodiscard("await it")]] ForeignAwaiter {
public:
    explicit ForeignAwaiter(D&& description, Post post = {})
        : description_(std::move(description)), post_(std::move(post)) {}
    ForeignAwaiter(ForeignAwaiter&&) = default;
    ForeignAwaiter& operator=(ForeignAwaiter&&) = delete;

    ~ForeignAwaiter() {
        if (bridge_ && bridge_->runtime) {
            bridge_->disown();
            bridge_->runtime->leave_runtime();
        }
        if (bridge_) bridge_->withdraw();
    }

    /// What is ready at once needs no bridge, and so no allocation.
    [[nodiscard]] bool await_ready() noexcept {
        if constexpr (HasShortcut<D>) ready_ = description_.try_now();
        return ready_.has_value();
    }

    bool await_suspend(std::coroutine_handle<> coroutine) {
        // A copy: the coroutine may resume elsewhere, and end, before this returns.
        const auto bridge = bridge_ =
            std::make_shared<Resumer>(std::move(description_), std::move(post_), coroutine);
        Loop* loop = local_loop();
        if (loop != nullptr && loop->is_guest) loop = nullptr;  // it may end before this wait
        if constexpr (shares_post) {
            if (loop == nullptr || loop->runs_foreign_coroutine)
                bridge->runtime = make_runtime_loop(
                    [post = bridge->post](std::coroutine_handle<> turn) { (*post)(turn); });
            if (const auto runtime = bridge->runtime) {
                bool is_over = false;
                runtime->begin([&](Loop& guest) { is_over = Bridge<D>::start(bridge, &guest); });
                return !is_over;
            }
        }
        return !Bridge<D>::start(bridge, loop);
    }

    typename D::Value await_resume() {
        if constexpr (HasShortcut<D>) {
            if (ready_) return std::move(*ready_);
        }
        const std::shared_ptr<Resumer> bridge = std::move(bridge_);
        // The bridge outlives this coroutine's next steps, and its operation must not.
        const OnExit let_go([&bridge] { bridge->reset(); });
        if (!bridge->finished()) throw std::system_error(Errc::closed, "lend: the executor ended");
        return bridge->finish();
    }

private:
    // Any wait but one in a queue may run its caller's code, which belongs in the caller's runtime.
    static constexpr bool shares_post =
        !Queued<typename D::Operation> && !std::same_as<Post, ResumeHere>;

    struct Resumer final : Bridge<D> {
        Resumer(D&& description, Post its_post, std::coroutine_handle<> its_coroutine)
            : Bridge<D>(std::move(description)), coroutine(its_coroutine) {
            if constexpr (shares_post) {
                post = std::make_shared<Post>(std::move(its_post));
            } else {
                post.emplace(std::move(its_post));
            }
        }
        void deliver() noexcept override {
            runtime ? runtime->end_with(coroutine) : void((*post)(coroutine));
        }

        std::conditional_t<shares_post, std::shared_ptr<Post>, std::optional<Post>> post;
        std::coroutine_handle<> coroutine;
        std::shared_ptr<RuntimeLoop> runtime;  // null unless the wait runs there
    };

    D description_;
    [[no_unique_address]] Post post_;
    std::optional<std::conditional_t<HasShortcut<D>, typename D::Value, Nothing>> ready_;
    std::shared_ptr<Resumer> bridge_;
};

}  // namespace lend::detail
