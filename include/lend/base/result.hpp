#pragma once

#include <concepts>
#include <functional>
#include <lend/base/errc.hpp>
#include <lend/base/support/result_traits.hpp>
#include <memory>
#include <system_error>
#include <type_traits>
#include <utility>

namespace lend {

/// The error case of any `Result` whose error can be made from `error`.
template <class E>
[[nodiscard]] detail::Failed<std::decay_t<E>> fail(E&& error) {
    return detail::Failed<std::decay_t<E>>(std::forward<E>(error));
}

/// A value or an error, spelled like `std::expected`, with one layout in every language mode.
/// `*`, `->` and `error()` on the wrong case abort with a message; `value()` throws.
template <class T, class E>
class [[nodiscard("it may hold an error")]] Result {
    using Value = detail::Stored<T>;

    static constexpr bool copyable =
        std::is_copy_constructible_v<Value> && std::is_copy_constructible_v<E>;
    static constexpr bool moves_safely =
        std::is_nothrow_move_constructible_v<Value> && std::is_nothrow_move_constructible_v<E>;

    template <class U>
    static constexpr bool is_value =
        !std::is_void_v<T> && !std::is_same_v<std::remove_cvref_t<U>, Result> &&
        !detail::is_failed<std::remove_cvref_t<U>> &&
        !(std::is_same_v<T, bool> && detail::is_result<std::remove_cvref_t<U>>);

public:
    using value_type = T;
    using error_type = E;

    Result()
        requires std::is_default_constructible_v<Value>
        : value_(), ok_(true) {}

    template <class U = Value>
        requires is_value<U> && std::is_constructible_v<Value, U>
    explicit(!std::is_convertible_v<U, Value>) Result(U&& value)
        : value_(std::forward<U>(value)), ok_(true) {}

    template <class G>
        requires std::is_constructible_v<E, G>
    Result(detail::Failed<G> failed) : error_(std::move(failed.error)), ok_(false) {}

    Result(detail::Failed<std::errc> failed)
        requires std::is_same_v<E, std::error_code>
        : error_(std::make_error_code(failed.error)), ok_(false) {}

    Result(const Result& other)
        requires copyable
    {
        construct_from(other);
    }

    // Compilers quote this one line.
    // clang-format off
    Result(const Result&) requires(!copyable) = delete;  // lend: write std::move(result), or take a reference
    // clang-format on

    // NOLINTNEXTLINE(performance-noexcept-move-constructor): as safe as what it holds
    Result(Result&& other) noexcept(moves_safely) { construct_from(std::move(other)); }

    Result& operator=(const Result& other)
        requires copyable
    {
        if (this != &other) *this = Result(other);
        return *this;
    }

    /// A move that throws here would leave neither case, so it ends the program.
    Result& operator=(Result&& other) noexcept {
        other.ok_ ? replace_with(value_, other.value_, true)
                  : replace_with(error_, other.error_, false);
        return *this;
    }

    [[gnu::always_inline]] ~Result() { destroy(); }

    [[nodiscard]] bool has_value() const noexcept { return ok_; }
    explicit operator bool() const noexcept { return ok_; }

    // clang-format off
    decltype(auto) operator*() & noexcept { expect_value(); return get(*this); }
    decltype(auto) operator*() const& noexcept { expect_value(); return get(*this); }
    decltype(auto) operator*() && noexcept { expect_value(); return get(std::move(*this)); }

    Value* operator->() noexcept { expect_value(); return std::addressof(value_); }
    const Value* operator->() const noexcept { expect_value(); return std::addressof(value_); }

    /// Throws on an error; `what()` is the error's text.
    decltype(auto) value() & { throw_if_error(); return get(*this); }
    decltype(auto) value() const& { throw_if_error(); return get(*this); }
    decltype(auto) value() && { throw_if_error(); return get(std::move(*this)); }

    [[nodiscard]] E& error() & noexcept { expect_error(); return error_; }
    [[nodiscard]] const E& error() const& noexcept { expect_error(); return error_; }
    [[nodiscard]] E&& error() && noexcept { expect_error(); return std::move(error_); }

    template <class F> auto and_then(F&& f) & { return bind(*this, f); }
    template <class F> auto and_then(F&& f) const& { return bind(*this, f); }
    template <class F> auto and_then(F&& f) && { return bind(std::move(*this), f); }

    template <class F> auto transform(F&& f) & { return map(*this, f); }
    template <class F> auto transform(F&& f) const& { return map(*this, f); }
    template <class F> auto transform(F&& f) && { return map(std::move(*this), f); }

    template <class F> auto or_else(F&& f) & { return recover(*this, f); }
    template <class F> auto or_else(F&& f) const& { return recover(*this, f); }
    template <class F> auto or_else(F&& f) && { return recover(std::move(*this), f); }

    template <class F> auto transform_error(F&& f) & { return map_error(*this, f); }
    template <class F> auto transform_error(F&& f) const& { return map_error(*this, f); }
    template <class F> auto transform_error(F&& f) && { return map_error(std::move(*this), f); }
    // clang-format on

    template <std::convertible_to<Value> U = Value>
    [[nodiscard]] Value value_or(U&& other) const& {
        return ok_ ? value_ : static_cast<Value>(std::forward<U>(other));
    }

    template <std::convertible_to<Value> U = Value>
    [[nodiscard]] Value value_or(U&& other) && {
        return ok_ ? std::move(value_) : static_cast<Value>(std::forward<U>(other));
    }

private:
    template <class Other>
    void construct_from(Other&& other) {
        ok_ = other.ok_;
        if (ok_) {
            std::construct_at(std::addressof(value_), std::forward<Other>(other).value_);
        } else {
            std::construct_at(std::addressof(error_), std::forward<Other>(other).error_);
        }
    }

    template <class Member>
    void replace_with(Member& own, Member& incoming, bool ok) noexcept {
        // Taken first, since what this holds may own it. With a whole `Result` here, GCC would warn
        // that the case which it does not hold is uninitialised.
        Member taken(std::move(incoming));
        destroy();
        ok_ = ok;
        std::construct_at(std::addressof(own), std::move(taken));
    }

    [[gnu::always_inline]] void destroy() noexcept {
        if (ok_) {
            value_.~Value();
        } else {
            error_.~E();
        }
    }

    void expect_value() const noexcept {
        if (!ok_) detail::die("* or -> on a Result that holds an error; test it or call value()");
    }

    void expect_error() const noexcept {
        if (ok_) detail::die("error() on a Result that holds a value");
    }

    void throw_if_error() const {
        if (!ok_) detail::throw_error(error_);
    }

    template <class Self>
    static decltype(auto) get([[maybe_unused]] Self&& self) noexcept {
        // In `for (auto& row : read().value())`, a reference into the result would dangle.
        if constexpr (!std::is_reference_v<Self> && detail::Sequence<Value>) {
            return Value(std::move(self.value_));
        } else if constexpr (!std::is_void_v<T>) {
            return (std::forward<Self>(self).value_);
        }
    }

    template <class Self, class F>
    static decltype(auto) apply([[maybe_unused]] Self&& self, F& f) {
        if constexpr (std::is_void_v<T>) {
            return std::invoke(f);
        } else {
            return std::invoke(f, std::forward<Self>(self).value_);
        }
    }

    template <class Self, class F>
    static auto bind(Self&& self, F& f) {
        using Next = std::remove_cvref_t<decltype(apply(std::forward<Self>(self), f))>;
        if (self.ok_) return Next(apply(std::forward<Self>(self), f));
        return Next(fail(std::forward<Self>(self).error_));
    }

    template <class Self, class F>
    static auto map(Self&& self, F& f) {
        using U = std::remove_cvref_t<decltype(apply(std::forward<Self>(self), f))>;
        if (!self.ok_) return Result<U, E>(fail(std::forward<Self>(self).error_));
        if constexpr (std::is_void_v<U>) {
            apply(std::forward<Self>(self), f);
            return Result<U, E>();
        } else {
            return Result<U, E>(apply(std::forward<Self>(self), f));
        }
    }

    template <class Self, class F>
    static auto recover(Self&& self, F& f) {
        using Next = std::remove_cvref_t<decltype(std::invoke(f, std::forward<Self>(self).error_))>;
        if (!self.ok_) return Next(std::invoke(f, std::forward<Self>(self).error_));
        if constexpr (std::is_void_v<T>) {
            return Next();
        } else {
            return Next(std::forward<Self>(self).value_);
        }
    }

    template <class Self, class F>
    static auto map_error(Self&& self, F& f) {
        auto wrap = [&f]<class G>(G&& error) {
            using Mapped = std::remove_cvref_t<std::invoke_result_t<F&, G>>;
            return Result<T, Mapped>(
                detail::Failed<Mapped>(std::invoke(f, std::forward<G>(error))));
        };
        return recover(std::forward<Self>(self), wrap);
    }

    union {
        Value value_;
        E error_;
    };
    bool ok_;
};

}  // namespace lend
