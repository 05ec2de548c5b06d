#pragma once

#include <coroutine>
#include <lend/base/support/function.hpp>
#include <lend/task/loop/loop.hpp>
#include <memory>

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

}  // namespace lend::detail
