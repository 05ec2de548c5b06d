#pragma once

#include <concepts>
#include <functional>
#include <lend/pool/core/slot.hpp>
#include <lend/pool/work/use.hpp>
#include <new>
#include <stdexcept>
#include <type_traits>

// The typed edge of the pool. Each hook is erased here to a function of a slot, so that the rest of
// the pool is compiled once, whatever it holds.

namespace lend::detail {

enum class Role : unsigned char { reusable, verdict, close };

template <class Kind>
class Hook;
template <class Resource, class Failure, class... Key>
struct OpenHookKind;
template <class Resource, Role Its>
struct ResourceHookKind;

/// Plain hooks may run on several threads at once, each for a different resource.
template <class Resource, class Failure, class... Key>
struct Hooks {
    /// Gives `Resource` or `Result<Resource, Failure>`, directly or as an awaitable. One that
    /// cannot be moved is given directly, or as a `std::unique_ptr` in any of those ways.
    Hook<OpenHookKind<Resource, Failure, Key...>> open{};
    /// `bool(Resource&)`, on return and before an idle resource is lent. False drops it. By default
    /// it is the resource's own `is_clean`, if it has one.
    Hook<ResourceHookKind<Resource, Role::reusable>> reusable{};
    /// `bool` or `Task<bool>`, before lending a resource idle for `check_after`. False drops it.
    Hook<ResourceHookKind<Resource, Role::verdict>> check{};
    /// `bool` or `Task<bool>`, on return and before `reusable`. False drops it.
    Hook<ResourceHookKind<Resource, Role::verdict>> reset{};
    /// `void` or `Task<>`, on every drop and before the destructor.
    Hook<ResourceHookKind<Resource, Role::close>> close{};
};

/// What a `KeyedPool` gives its `open`. A `Pool`'s takes nothing.
template <class Key>
[[nodiscard]] const Key& key_of(const Group& group) noexcept;

/// A field of `Hooks`. `Kind` says how to call the user's callable and what its outcome means.
template <class Kind>
class Hook {
public:
    Hook() = default;
    Hook(std::nullptr_t) noexcept {}

    template <class F>
        requires(!std::is_same_v<F, Hook> && !std::is_same_v<F, std::nullptr_t>)
    Hook(F f) {
        if constexpr (Kind::template accepts<F>()) {
            if (is_unset(f)) return;
            if constexpr (Awaitable<decltype(Kind::call(f, std::declval<Slot&>()))>) {
                erased_.blocks = requires { typename F::Blocked; };
                if constexpr (requires { typename F::AtOnce; }) {
                    erased_.at_once = [first = f.at_once](Slot& slot, bool is_shared) {
                        const auto call = [&](auto& resource) {
                            return first(resource, is_shared);
                        };
                        return Kind::call(call, slot);
                    };
                }
                erased_.awaitable = [f = std::move(f)](Slot& slot) mutable {
                    return await(f, slot);
                };
            } else {
                erased_.is_brief = requires { typename F::Brief; };
                erased_.plain = [f = std::move(f)](Slot& slot) mutable { return call(f, slot); };
            }
        }
    }

    explicit operator bool() const noexcept { return static_cast<bool>(erased_); }

    friend SlotHook erase_hook(Hook hook) noexcept { return std::move(hook.erased_); }

private:
    template <class F>
    static bool call(F& f, Slot& slot) noexcept try {
        if constexpr (std::is_void_v<decltype(Kind::call(f, slot))>) {
            Kind::call(f, slot);
            return true;
        } else {
            return Kind::conclude(Kind::call(f, slot), slot);
        }
    } catch (...) {
        slot.keep_current_exception();
        return false;
    }

    template <class F>
    static Task<bool> await(F& f, Slot& slot) {
        auto awaitable = pin_for(describe(Kind::call(f, slot)), slot);
        if constexpr (std::is_void_v<typename decltype(awaitable)::Value>) {
            co_await std::move(awaitable);
            co_return true;
        } else {
            auto outcome = co_await std::move(awaitable);
            co_return Kind::conclude(std::move(outcome), slot);
        }
    }

    SlotHook erased_;
};

template <class Failure>
LEND_DETAIL_UNAVAILABLE("open fails with this type, so write it in Pool<Resource, Failure>")
constexpr bool other_failure = false;

/// `Key` is absent for a `Pool`, and one type for a `KeyedPool`.
template <class Resource, class Failure, class... Key>
struct OpenHookKind {
    template <class F>
    static constexpr bool accepts() {
        constexpr bool callable = std::is_invocable_v<F&, const Key&...>;
        static_assert(callable,
                      "lend: open takes no argument in a Pool, and (const Key&) in a KeyedPool");
        if constexpr (callable) {
            return opens<typename Outcome<BoxedResult<F, const Key...>>::type>();
        }
        return false;
    }

    template <class F>
    static decltype(auto) call(F& f, Slot& slot) {
        return invoke_boxing(f, key_of<Key>(*slot.group)...);
    }

    template <class R>
    static bool conclude(R&& outcome, Slot& slot) {
        auto& resource = SlotOf<Resource>::resource_in(slot);
        if constexpr (!is_outcome<std::remove_cvref_t<R>>) {
            keep(resource, std::forward<R>(outcome));
        } else if (outcome) {
            keep(resource, *std::forward<R>(outcome));
        } else {
            slot.hook.fault = fault_of<Failure>(std::forward<R>(outcome).error());
        }
        if constexpr (FollowsItsUse<Resource>) {
            if (resource) Use<Resource>::opened(*resource);
        }
        return slot.has_resource();
    }

private:
    template <class T>
    static void keep(Box<Resource>& box, T&& opened) {
        if constexpr (Immovable<Resource>) {
            box = std::forward<T>(opened);
            if (!box) throw std::logic_error("lend: open gave a null pointer");
        } else {
            box.emplace(std::forward<T>(opened));
        }
    }

    template <class R>
    static constexpr bool is_outcome = is_result<R> && !std::is_same_v<R, Resource>;

    template <class R>
    static constexpr bool opens() {
        if constexpr (!is_outcome<R>) {
            return is_resource<R>();
        } else if constexpr (!is_resource<typename R::value_type>()) {
            return false;
        } else if constexpr (!std::is_convertible_v<typename R::error_type, Failure>) {
            return other_failure<typename R::error_type>;
        } else {
            return true;
        }
    }

    template <class T>
    static constexpr bool is_resource() {
        if constexpr (Immovable<Resource>) {
            constexpr bool fits = std::is_convertible_v<T, Box<Resource>>;
            static_assert(
                fits,
                "lend: this resource cannot be moved, so open must return the Resource "
                "itself, or a std::unique_ptr<Resource>, which may be in a Result or a Task");
            return fits;
        } else {
            static_assert(std::is_convertible_v<T, Resource>,
                          "lend: open must return Resource or Result<Resource, Failure>, "
                          "directly or as a Task");
            return std::is_convertible_v<T, Resource>;
        }
    }
};

/// The hooks that take a `Resource&`.
template <class Resource, Role Its>
struct ResourceHookKind {
    template <class F>
    static constexpr bool accepts() {
        constexpr bool callable = std::is_invocable_v<F&, Resource&>;
        static_assert(callable, "lend: reusable, check, reset and close take one Resource&");
        if constexpr (!callable) {
            return false;
        } else if constexpr (Its == Role::reusable) {
            constexpr bool fits = std::is_convertible_v<std::invoke_result_t<F&, Resource&>, bool>;
            static_assert(
                fits,
                "lend: reusable must return bool and cannot wait; to wait, use the check hook");
            return fits;
        } else {
            using R = typename Outcome<std::invoke_result_t<F&, Resource&>>::type;
            constexpr bool fits = Its == Role::close || std::is_convertible_v<R, bool>;
            static_assert(fits, "lend: check, reset and healthy must return bool or Task<bool>");
            return fits;
        }
    }

    template <class F>
    static decltype(auto) call(F& f, Slot& slot) {
        return std::invoke(f, *SlotOf<Resource>::resource_in(slot));
    }

    template <class R>
    static bool conclude([[maybe_unused]] const R& outcome, Slot&) {
        if constexpr (Its == Role::close) {
            return true;
        } else {
            return outcome;
        }
    }
};

template <class Resource, class Failure, class... Key>
[[nodiscard]] SlotHooks erase_hooks(Hooks<Resource, Failure, Key...> hooks) {
    if constexpr (requires(Resource& resource) {
                      { resource.is_clean() } -> std::same_as<bool>;
                  }) {
        if (!hooks.reusable)
            hooks.reusable = [](Resource& resource) { return resource.is_clean(); };
    }
    return {.open = erase_hook(std::move(hooks.open)),
            .reusable = erase_hook(std::move(hooks.reusable)),
            .check = erase_hook(std::move(hooks.check)),
            .reset = erase_hook(std::move(hooks.reset)),
            .close = erase_hook(std::move(hooks.close)),
            .make_slot = []() noexcept -> Slot* { return new (std::nothrow) SlotOf<Resource>; },
            .can_be_lost = SlotOf<Resource>::can_be_lost};
}

}  // namespace lend::detail
