#include "plugin.hpp"

#include <array>

namespace {

lend::Task<std::size_t> borrow(Lengths hosts_pool, lend::Executor& host) {
    if (lend::Executor::current() != &host) throw std::logic_error("the plugin has its own lend");
    const auto own_pool = lend::Pool<std::size_t>::of(1, []() -> lend::Task<std::size_t> {
        co_await lend::yield();
        co_return 30;
    });
    const auto read = [](std::size_t& number) { return number; };
    std::size_t sum = (co_await own_pool.with(read)).value();
    // The third key takes the room of the first.
    const std::array<std::string, 3> keys{"one", "four", "three"};
    for (const std::string& key : keys) sum += (co_await hosts_pool.with(key, read)).value();
    co_return sum;
}

}  // namespace

extern "C" const Borrow plugin_borrow = borrow;
