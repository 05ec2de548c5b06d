#pragma once

#include <functional>
#include <lend/base/support/function.hpp>
#include <lend/pool/core/boxing.hpp>
#include <lend/scheduler/threads/helper_threads.hpp>
#include <lend/sync/permits.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace lend {
namespace detail {

/// There are enough for many hooks that all hang, so that one stalls no other.
struct BlockingThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-blocking";
    BlockingThreads() noexcept : HelperThreads(singleton_name, 16 * most) {}
};

/// Copies share the one callable, and its share of the threads.
template <class F, bool IsFragile>
class Blocking {
    template <class... Args>
    using ResultOf = std::remove_cvref_t<BoxedResult<F, Args...>>;

public:
    using Blocked = F;
    /// Whether it was made from a temporary that GCC 12 may destroy twice; see fragile.hpp. That
    /// happens only inside `co_await`, so `with` refuses such a one, and a pool's hooks accept it.
    static constexpr bool wraps_fragile_callable = IsFragile;

    Blocking(std::in_place_t, F f) : shared_(std::make_shared<Shared>(std::move(f))) {}

    /// The arguments must outlive the task.
    template <class... Args>
        requires std::invocable<F&, Args&...>
    Task<ResultOf<Args...>> operator()(Args&... args) const {
        static_assert(!Awaitable<ResultOf<Args...>>,
                      "lend: blocking takes a plain hook; this one is awaitable already");
        return call<ResultOf<Args...>>(shared_, args...);
    }

private:
    struct Shared {
        explicit Shared(F given) : f(std::move(given)) {}

        F f;
        Permits threads{HelperThreads::most};
    };

    template <class R, class... Args>
    static Task<R> call(std::shared_ptr<Shared> shared, Args&... args) {
        const auto thread = co_await shared->threads.acquire();
        const auto invoke = [&]() -> R { return invoke_boxing(shared->f, args...); };
        co_return co_await process_wide<BlockingThreads>().run(invoke);
    }

    std::shared_ptr<Shared> shared_;
};

}  // namespace detail

/// Makes a plain hook awaitable: `f` runs on a helper thread, for up to 64 resources at once. So it
/// blocks no executor, and limits answer its caller. Nothing interrupts `f` itself, which keeps its
/// slot until it returns. It may also be the work of a `with`, whose caller then waits for `f`.
template <class F>
    requires std::move_constructible<std::decay_t<F>>
[[nodiscard]] detail::Blocking<std::decay_t<F>, detail::FragileCallable<F>> blocking(F&& f) {
    std::decay_t<F> kept = std::forward<F>(f);
    detail::require_callable(kept, "blocking");
    return {std::in_place, std::move(kept)};
}

}  // namespace lend
