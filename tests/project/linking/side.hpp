#pragma once

#include <lend/pool.hpp>

#include <cstddef>
#include <string>
#include <system_error>
#include <thread>

namespace lend::test::linking {

using Acquired = Result<Lease<std::string>, PoolError<>>;

/// lend as one separately compiled part of a program sees it.
struct Side {
    long language;
    std::size_t result_size;
    std::error_code (*code)(Errc);
    Executor* (*current)();
    /// Gives the thread's scheduler, and calls `inside` in a task there.
    Executor* (*run)(void (*inside)());
    /// Gives the thread that opens for a pool that no executor has made or used.
    std::thread::id (*home_thread)();
    Pool<std::string> (*make_pool)();
    Task<Acquired> (*acquire)(Pool<std::string>);
    Acquired (*finish)(Task<Acquired>);
    void (*give_back)(Lease<std::string>);
};

[[gnu::visibility("default")]] const Side& left();
[[gnu::visibility("default")]] const Side& right();

}  // namespace lend::test::linking
