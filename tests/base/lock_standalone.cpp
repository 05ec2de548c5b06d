#include <lend/base/platform/lock.hpp>

#include <array>
#include <atomic>
#include <cstdarg>
#include <thread>

#include "support/catch.hpp"
#include "support/interposed.hpp"

namespace lend::test::lock_rules {

std::atomic<bool> holds_sleepers = false;  // as a busy machine does, after they were woken
std::atomic<int> held = 0;
std::atomic<int> wakes = 0;

TEST_CASE("a lock wakes a sleeper once however long that takes to run") {
    detail::Lock lock;
    holds_sleepers = true;
    lock.lock();
    std::thread sleeper([&lock] { const detail::Guard guard(lock); });
    while (held == 0) std::this_thread::yield();
    wakes = 0;
    lock.unlock();
    for (int i = 0; i < 100; ++i) const detail::Guard guard(lock);
    CHECK(wakes == 1);
    holds_sleepers = false;
    sleeper.join();
}

}  // namespace lend::test::lock_rules

// Takes the place of the C library's. It reads more arguments than some calls pass.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" long syscall(long number, ...) noexcept {
    namespace rules = lend::test::lock_rules;
    std::array<long, 6> with{};
    std::va_list arguments;
    va_start(arguments, number);
    for (long& each : with) each = va_arg(arguments, long);
    va_end(arguments);
    const int command = number == SYS_futex ? static_cast<int>(with[1]) : -1;
    if (command == lend::detail::futex_wake_private) ++rules::wakes;
    if (command == lend::detail::futex_wait_private) {
        for (++rules::held; rules::holds_sleepers;) std::this_thread::yield();
    }
    return lend::test::original<long(long, ...)>("syscall")(number, with[0], with[1], with[2],
                                                            with[3], with[4], with[5]);
}
