// Another library's coroutine sleeps, in a program that includes nothing else of lend's.

#include <lend/task.hpp>

#include <chrono>
#include <coroutine>
#include <exception>
#include <latch>

namespace {

struct Detached {
    struct promise_type {
        static Detached get_return_object() noexcept { return {}; }
        static std::suspend_never initial_suspend() noexcept { return {}; }
        static std::suspend_never final_suspend() noexcept { return {}; }
        static void return_void() noexcept {}
        static void unhandled_exception() noexcept { std::terminate(); }
    };
};

std::latch woken(1);

Detached nap() {
    co_await lend::sleep(std::chrono::milliseconds(1));
    woken.count_down();
}

}  // namespace

int main() {
    nap();
    woken.wait();
}
