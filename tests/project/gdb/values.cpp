// Makes one value of each kind that the printers know. `run` looks at them in gdb.
#include <csignal>
#include <lend/pool.hpp>
#include <string>

struct Parser {
    int depth = 0;
};

struct Refusal {
    int status = 0;
};

// NOLINTBEGIN(clang-analyzer-deadcode.DeadStores): gdb reads them
int main() {
    auto pool = lend::Pool<Parser>::of({.name = "parsers", .maximum = 2}, [] { return Parser{7}; });
    auto lease = pool.acquire(lend::Place("app.cpp", 12)).wait().value();
    auto ended = pool.acquire().wait().value();
    ended.give_back();

    auto keyed = lend::KeyedPool<int, std::string>::of(3, 1, [](int) { return "text"; });
    auto acquired = keyed.acquire(1, lend::Place("app.cpp", 34)).wait();

    auto failing = lend::Pool<Parser, Refusal>::of(
        1, []() -> lend::Result<Parser, Refusal> { return lend::fail(Refusal{503}); });
    auto refused = failing.acquire().wait();
    failing.stop();
    auto closed = failing.acquire().wait().error();

    [[maybe_unused]] const lend::Result<int> number = 42;
    [[maybe_unused]] const lend::Result<void> done;
    [[maybe_unused]] const auto& pool_reference = pool;
    [[maybe_unused]] const auto& lease_reference = lease;
    [[maybe_unused]] const auto& result_reference = number;
    const auto work = pool.with([](Parser&) {});
    return std::raise(SIGTRAP);
}
// NOLINTEND(clang-analyzer-deadcode.DeadStores)
