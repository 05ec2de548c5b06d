#pragma once

#include <lend/io/readiness.hpp>
#include <lend/postgres/error.hpp>
#include <lend/scheduler/background.hpp>
#include <lend/task/all.hpp>
#include <lend/task/on.hpp>
#include <utility>

// The waiting that libpq leaves to its caller. It works on any executor.

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail::pq {

enum class Until : unsigned char { readable, writable, either };

/// An executor that does no I/O, such as Asio's, has the background scheduler wait for it.
inline Task<Result<void>> await_socket(int fd, Until until, Duration limit = forever) {
    if (Loop* const here = this_threads_loop(); here->poller() == nullptr) {
        Loop* const background = background_loop<>();
        if (background == nullptr) co_return fail(Errc::closed);
        co_return co_await On<Task<Result<void>>>(*background, await_socket(fd, until, limit));
    }
    if (until == Until::either) {
        auto [in, out] = co_await race(readable(fd), writable(fd));
        co_return in ? *in : *out;
    }
    auto ready = until == Until::readable ? readable(fd) : writable(fd);
    if (limit == forever) co_return co_await ready;
    co_return co_await ready.within(limit);
}

}  // namespace lend::detail::pq

LEND_DETAIL_END_FRAMES
