#include <lend/pool.hpp>

#include <iostream>

lend::Task<int> borrow() {
    auto pool = lend::Pool<int>::of(1, [] { return 42; });
    auto lease = co_await pool.acquire();
    co_return lease.value().resource();
}

int main() {
    lend::Scheduler scheduler;
    std::cout << scheduler.run(borrow()) << " from " LEND_VERSION_STRING ", "
              << LEND_VERSION / 10000 << '.' << LEND_VERSION / 100 % 100 << '.'
              << LEND_VERSION % 100 << '\n'
              << scheduler.fallback_reason() << '\n';
}
