#pragma once

#include <concepts>
#include <exception>
#include <lend/base/support/function.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

// The waits behind `HostExecutor::start`.

namespace lend::detail {

class Withdrawable {
public:
    virtual void cancel_callback() noexcept = 0;

protected:
    ~Withdrawable() = default;
};

template <class Callback, class T>
concept TakesResult =
    (std::is_void_v<T> && std::invocable<Callback&>) || std::invocable<Callback&, T>;

/// A wait that ends in a callback. What either throws goes to `on_error`.
template <Description D, class Callback>
class CallbackWait final : public Bridge<D>, public Withdrawable {
public:
    CallbackWait(const Loop& home, D&& description, Callback callback,
                 Function<void(std::exception_ptr)> on_error)
        : Bridge<D>(std::move(description)),
          home_(home),
          callback_(std::move(callback)),
          on_error_(std::move(on_error)) {}

    void cancel_callback() noexcept override {
        {
            const std::lock_guard guard(calling_);
            is_cancelled_ = true;
        }
        this->withdraw();
    }

private:
    void deliver() noexcept override {
        const std::lock_guard guard(calling_);
        try {
            if (this->finished() && !is_cancelled_ && !home_.outside_is_gone) call();
        } catch (...) {
            on_error_(std::current_exception());
        }
        // The ticket may be kept for long, and these may own it.
        this->reset();
        callback_.reset();
        on_error_ = nullptr;
    }

    void call() {
        if constexpr (std::is_void_v<typename D::Value>) {
            this->finish();
            this->reset();
            (*callback_)();
        } else {
            typename D::Value value = this->finish();
            this->reset();  // first, since the callback may destroy what the wait refers to
            (*callback_)(std::move(value));
        }
    }

    const Loop& home_;
    std::recursive_mutex calling_;  // recursive, since a callback may destroy its own ticket
    bool is_cancelled_ = false;
    std::optional<Callback> callback_;
    Function<void(std::exception_ptr)> on_error_;
};

}  // namespace lend::detail
