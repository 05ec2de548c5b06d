#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace lend::detail {

/// True of a null pointer or an empty `std::function`, which stand for "none".
template <class F>
[[nodiscard]] bool is_unset([[maybe_unused]] const F& f) noexcept {
    if constexpr (std::is_pointer_v<F> || std::is_member_pointer_v<F>) {
        return f == nullptr;
    } else if constexpr (requires { f.target_type(); }) {
        return !f;
    } else {
        return false;
    }
}

template <class F>
void require_callable(const F& f, const char* call) {
    if (is_unset(f))
        throw std::invalid_argument(std::string("lend: ") + call + " got a null callable");
}

template <class Signature>
class Function;

/// Any callable, move-only ones too. Copies share the one callable, so options stay copyable.
template <class R, class... Args>
class Function<R(Args...)> {
public:
    Function() = default;
    Function(std::nullptr_t) noexcept {}

    template <class F>
        requires(!std::is_same_v<F, Function> && std::is_invocable_r_v<R, F&, Args...>)
    Function(F f) {
        if (is_unset(f)) return;
        // Not `make_shared<F>`, which would compile a dozen class templates for each lambda.
        void (*const destroy)(void*) = [](void* target) { delete static_cast<F*>(target); };
        target_.reset(static_cast<void*>(new F(std::move(f))), destroy);
        call_ = [](void* target, Args... args) -> R {
            return static_cast<R>(
                std::invoke(*static_cast<F*>(target), std::forward<Args>(args)...));
        };
    }

    explicit operator bool() const noexcept { return target_ != nullptr; }

    [[nodiscard]] bool is_copy_of(const Function& other) const noexcept {
        return target_ == other.target_;
    }

    R operator()(Args... args) const { return call_(target_.get(), std::forward<Args>(args)...); }

private:
    R (*call_)(void*, Args...) = nullptr;
    std::shared_ptr<void> target_;  // assigned last, since the old callable may own the new
};

}  // namespace lend::detail
