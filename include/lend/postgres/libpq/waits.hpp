#pragma once

#include <lend/io/readiness.hpp>
#include <lend/postgres/error.hpp>
#include <lend/task/all.hpp>

// The waiting that libpq leaves to its caller.

namespace lend::detail::pq {

enum class Until : unsigned char { readable, writable, either };

inline Task<Result<void>> await_socket(int fd, Until until, Duration limit = forever) {
    if (until == Until::either) {
        auto [in, out] = co_await race(readable(fd), writable(fd));
        co_return in ? *in : *out;
    }
    auto ready = until == Until::readable ? readable(fd) : writable(fd);
    if (limit == forever) co_return co_await ready;
    co_return co_await ready.within(limit);
}

}  // namespace lend::detail::pq
