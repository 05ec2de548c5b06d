#pragma once

#include <functional>
#include <lend/pool/hooks.hpp>
#include <string_view>

namespace lend::detail::balance {

template <class Signature>
struct SoleParameter;
template <class R, class Parameter>
struct SoleParameter<std::function<R(Parameter)>> {
    using type = std::remove_cvref_t<Parameter>;
};

/// The resource that a callable takes, or `void` if its type does not say.
template <class F>
[[nodiscard]] auto tested_resource() noexcept {
    if constexpr (requires { typename F::Blocked; }) {
        return tested_resource<typename F::Blocked>();
    } else if constexpr (requires(F& f) {
                             typename SoleParameter<decltype(std::function(f))>::type;
                         }) {
        return SoleParameter<decltype(std::function(std::declval<F&>()))>();
    } else {
        return std::type_identity<void>();
    }
}

/// Tells types apart, also across shared libraries and without RTTI.
template <class T>
[[nodiscard]] std::string_view name_of_type() noexcept {
    return __PRETTY_FUNCTION__;
}

/// `MemberOptions::healthy`: a `check` hook, for whichever resource its callable names.
struct HealthTest {
    HealthTest() = default;
    HealthTest(std::nullptr_t) noexcept {}

    template <class F>
        requires(!std::is_same_v<F, HealthTest> && !std::is_same_v<F, std::nullptr_t>)
    HealthTest(F f) {
        using Resource = typename decltype(tested_resource<F>())::type;
        static_assert(!std::is_void_v<Resource>,
                      "lend: healthy takes one Resource&; write its type out, and not auto");
        if constexpr (!std::is_void_v<Resource>) {
            hook = erase_hook(Hook<ResourceHookKind<Resource, Role::verdict>>(std::move(f)));
            resource = name_of_type<Resource>();
        }
    }

    SlotHook hook;
    std::string_view resource;
};

}  // namespace lend::detail::balance
