#pragma once

#include <exception>
#include <type_traits>
#include <utility>  // some versions of Asio use it without including it

// Standalone Asio if it is included already, or asked for, or the only one there; else Boost's.
// The flavour is an inline namespace, so one program may use each in different translation units.
#if defined(ASIO_VERSION) || defined(ASIO_STANDALONE) || !__has_include(<boost/asio.hpp>)

#include <asio.hpp>
#define LEND_DETAIL_ASIO with_standalone_asio
#define LEND_DETAIL_ASIO_VERSION ASIO_VERSION
#define LEND_DETAIL_ASIO_NAMESPACE asio
#define LEND_DETAIL_ASIO_ERROR ::asio::system_error

#else

#include <boost/asio.hpp>
#define LEND_DETAIL_ASIO with_boost_asio
#define LEND_DETAIL_ASIO_VERSION BOOST_ASIO_VERSION
#define LEND_DETAIL_ASIO_NAMESPACE boost::asio
#define LEND_DETAIL_ASIO_ERROR ::boost::system::system_error

#endif

// The first versions of Asio that await an operation directly cannot compile that for the signature
// `void(std::exception_ptr, T)`: they write `*result` for `*result.ex_`.
#if LEND_DETAIL_ASIO_VERSION >= 102400 && LEND_DETAIL_ASIO_VERSION < 103000
namespace LEND_DETAIL_ASIO_NAMESPACE::detail {
template <class Result>
    requires std::is_same_v<decltype(Result::ex_), std::exception_ptr*>
const std::exception_ptr& operator*(const Result& result) noexcept {
    return *result.ex_;
}
}  // namespace LEND_DETAIL_ASIO_NAMESPACE::detail
#endif

namespace lend::detail::inline LEND_DETAIL_ASIO {

namespace net = ::LEND_DETAIL_ASIO_NAMESPACE;
using NetError = LEND_DETAIL_ASIO_ERROR;

template <class Executor, class F>
void execute_on(const Executor& executor, F&& f) {
#if LEND_DETAIL_ASIO_VERSION < 102600
    net::execution::execute(executor, std::forward<F>(f));
#else
    executor.execute(std::forward<F>(f));
#endif
}

/// A copy of `executor` that keeps its context running, if it can.
template <class Executor>
[[nodiscard]] auto tracked(const Executor& executor) {
    if constexpr (net::can_prefer<Executor, net::execution::outstanding_work_t::tracked_t>::value) {
        return net::prefer(executor, net::execution::outstanding_work.tracked);
    } else {
        return executor;
    }
}

template <class Executor>
using Tracked = decltype(tracked(std::declval<Executor>()));

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
