#include <lend/scheduler.hpp>

#include <memory>
#include <string>
#include <utility>

#include "support/catch.hpp"
#include "support/tasks.hpp"

namespace lend::test::try_rules {

template <class T, class... Unused>
Result<T, std::string> unless(bool fails, T value) {
    if (fails) return fail(std::string(40, 'e'));
    return value;
}

Result<int, std::string> sum(int failing) {
    int calls = 0;
    LEND_TRY(const auto boxed, unless(++calls == failing, std::make_unique<int>(1)));
    LEND_TRY((const auto [a, b]), unless<std::pair<int, int>, void>(++calls == failing, {2, 3}));
    int assigned = 0;
    LEND_TRY(assigned, unless(++calls == failing, 4));
    if (failing > 0)
        LEND_TRY(unless(++calls == failing, 0));
    else
        assigned += 10;
    return *boxed + a + b + assigned;
}

TEST_CASE("LEND_TRY gives a value or returns the error, and evaluates once") {
    CHECK((sum(0).value() == 20 && sum(5).value() == 10));
    for (int failing = 1; failing <= 4; ++failing)
        CHECK(sum(failing).error() == std::string(40, 'e'));
}

Task<Result<std::string>> word(bool fails) {
    co_await yield();
    if (fails) co_return fail(Errc::closed);
    co_return std::string(40, 'w');
}

/// It has no variable of its own, which GCC 12 cannot bear beside a `co_await` in a condition.
Task<Result<void>> only_try(bool fails) {
    LEND_CO_TRY(co_await word(fails));
    co_return {};
}

Task<Result<std::string>> two_words(int failing) {
    LEND_CO_TRY(auto first, co_await word(failing == 1));
    LEND_CO_TRY(co_await only_try(failing == 2));
    LEND_CO_TRY(const std::string second, co_await word(failing == 3).within(1h));
    co_return first + second;
}

TEST_CASE("LEND_CO_TRY awaits once, and gives the value or returns the error") {
    CHECK(run(two_words(0)).value() == std::string(80, 'w'));
    for (int failing = 1; failing <= 3; ++failing)
        CHECK(run(two_words(failing)).error() == Errc::closed);
}

}  // namespace lend::test::try_rules
