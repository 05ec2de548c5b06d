#pragma once

#include <lend/base/result.hpp>
#include <utility>

/// Declares or assigns a variable from the value of a `Result`, or else returns its error:
///
///     LEND_TRY(auto rows, read());
///     LEND_TRY((auto [a, b]), read_both());   // in brackets, for its comma
///     LEND_TRY(write());                      // any value is dropped
#define LEND_TRY(...) LEND_DETAIL_TRY(return, __VA_ARGS__)

/// The same in a coroutine, where the expression may be a `co_await`.
#define LEND_CO_TRY(...) LEND_DETAIL_TRY(co_return, __VA_ARGS__)

#define LEND_DETAIL_TRY(leave, first, ...)                                          \
    LEND_DETAIL_JOIN(LEND_DETAIL_TRY_, __VA_OPT__(INTO))(leave, LEND_DETAIL_UNIQUE, \
                                                         first __VA_OPT__(, ) __VA_ARGS__)

// The result has a variable of its own, since GCC 12 mishandles a `co_await` inside a condition.
#define LEND_DETAIL_TRY_RESULT(leave, result, ...) \
    auto result = __VA_ARGS__;                     \
    if (!result) leave ::lend::fail(::std::move(result).error())

#define LEND_DETAIL_TRY_(leave, result, expression)        \
    do {                                                   \
        LEND_DETAIL_TRY_RESULT(leave, result, expression); \
    } while (false)

#define LEND_DETAIL_TRY_INTO(leave, result, target, ...) \
    LEND_DETAIL_TRY_RESULT(leave, result, __VA_ARGS__);  \
    LEND_DETAIL_BARE(target) = *::std::move(result)

#define LEND_DETAIL_JOIN(a, ...) LEND_DETAIL_PASTE(a, __VA_ARGS__)
#define LEND_DETAIL_PASTE(a, ...) a##__VA_ARGS__
#define LEND_DETAIL_UNIQUE LEND_DETAIL_JOIN(lend_result_, __LINE__)

// Drops the brackets around its argument, if there are any. Either way the argument comes to follow
// the name LEND_DETAIL_OPEN, which is then made into one that expands to nothing.
#define LEND_DETAIL_BARE(target) LEND_DETAIL_JOIN(LEND_DETAIL_DROP_, LEND_DETAIL_OPEN target)
#define LEND_DETAIL_OPEN(...) LEND_DETAIL_OPEN __VA_ARGS__
#define LEND_DETAIL_DROP_LEND_DETAIL_OPEN
