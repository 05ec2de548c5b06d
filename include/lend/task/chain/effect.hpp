#pragma once

#include <concepts>
#include <lend/base/errc.hpp>
#include <lend/task/chain/chain.hpp>

// Unwinding a task does not undo what it has asked of a server. So a task notes such an effect on
// its chain, and a limit that cuts it short gives an error which says that the effect may stand.

namespace lend::detail {

/// Specialised for an error that can say so. `about(effect, limit)` makes one. It may also have
/// `amend(error)`, for an error that would otherwise invite its caller to try again.
template <class E>
struct Doubt {};

template <class E>
concept CanDoubt = requires(const char* effect, Errc limit) {
    { Doubt<E>::about(effect, limit) } -> std::same_as<E>;
};

template <class Operation>
struct CauseIn {
    using type = Errc;
};

template <class Operation>
    requires requires { typename Operation::Cause; }
struct CauseIn<Operation> {
    using type = typename Operation::Cause;
};

/// The error of lend's from which an operation makes its user's.
template <class Operation>
using CauseOf = typename CauseIn<Operation>::type;

/// The error for a task that `limit` has unwound. `effect` is its chain's.
template <class E, class Cause = Errc>
[[nodiscard]] E cut_short(Errc limit, [[maybe_unused]] const char* effect) {
    if constexpr (CanDoubt<E>) {
        if (effect != nullptr) return Doubt<E>::about(effect, limit);
    } else if constexpr (CanDoubt<Cause> && std::constructible_from<E, Cause>) {
        if (effect != nullptr) return E(Doubt<Cause>::about(effect, limit));
    }
    return E(limit);
}

/// Awaiting it gives the task's chain, which outlives the task's locals.
class [[nodiscard("await it")]] ThisChain {
public:
    using Value = Chain*;

    class Operation {
    public:
        explicit Operation(const ThisChain&) noexcept {}

        Step start(Chain& chain) noexcept {
            chain_ = &chain;
            return Step::proceed;
        }

        [[nodiscard]] Chain* finish() const noexcept { return chain_; }

    private:
        Chain* chain_ = nullptr;
    };

    ThisChain() noexcept {}  // NOLINT(modernize-use-equals-default): no aggregate, for GCC 12
};

}  // namespace lend::detail
