#include <lend/base.hpp>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "support/catch.hpp"
#include "support/outcome.hpp"

namespace lend::test::result_rules {

Result<int> half(int number) {
    if (number % 2 != 0) return fail(Errc::too_large);
    return number / 2;
}

TEST_CASE("a result holds either a value or an error") {
    const auto good = half(8);
    const auto bad = half(7);

    REQUIRE(good);
    CHECK(*good == 4);
    CHECK(good.value() == 4);
    CHECK(good.value_or(-1) == 4);
    REQUIRE_FALSE(bad);
    CHECK(bad.error() == Errc::too_large);
    CHECK(bad.value_or(-1) == -1);
    STATIC_REQUIRE_FALSE(std::is_convertible_v<Result<int>, bool>);
}

TEST_CASE("value() on an error throws the error's text") {
    const Result<void> code = fail(Errc::closed);
    const Result<int, std::string> text = fail(std::string("no luck"));

    CHECK_THROWS_WITH(code.value(), code.error().message());
    CHECK_THROWS_WITH(text.value(), "no luck");
}

TEST_CASE("a result tells value from error when both have one type") {
    const Result<int, int> good = 1;
    const Result<int, int> bad = fail(2);

    CHECK(good.value() == 1);
    REQUIRE_FALSE(bad);
    CHECK(bad.error() == 2);
}

TEST_CASE("and_then and transform act on a value and pass an error along") {
    const auto text = [](int number) { return std::to_string(number); };

    CHECK(half(8).and_then(half).transform(text).value() == "2");
    CHECK(outcome(half(6).and_then(half).transform(text)) == Errc::too_large);
    CHECK(outcome(half(8).transform([](int) {})) == success);
}

TEST_CASE("or_else and transform_error act on an error and pass a value along") {
    const auto recover = [](std::error_code) { return Result<int>(0); };
    const auto name = [](std::error_code) { return std::string("odd"); };

    CHECK(half(7).or_else(recover).value() == 0);
    CHECK(half(8).or_else(recover).value() == 4);
    CHECK(half(7).transform_error(name).error() == "odd");
    CHECK(half(8).transform_error(name).value() == 4);
}

TEST_CASE("a void result chains like any other") {
    const Result<void> good;
    const Result<void> bad = fail(Errc::closed);

    CHECK(good.transform([] { return 3; }).value() == 3);
    CHECK(good.and_then([] { return half(4); }).value() == 2);
    CHECK(outcome(bad.and_then([] { return half(4); })) == Errc::closed);
    CHECK(outcome(bad.or_else([](std::error_code) { return Result<void>(); })) == success);
}

TEST_CASE("a result carries move-only values and errors") {
    using Box = std::unique_ptr<int>;
    Result<Box, Box> result = std::make_unique<int>(1);
    CHECK(*result->get() == 1);

    result = fail(std::make_unique<int>(2));
    const Box error = std::move(result).error();

    CHECK(*error == 2);
    STATIC_REQUIRE_FALSE(std::is_copy_constructible_v<Result<Box>>);
}

TEST_CASE("assigning to a result destroys what it held") {
    const auto shared = std::make_shared<int>();
    Result<std::shared_ptr<int>> first = shared;
    auto second = first;
    CHECK(shared.use_count() == 3);

    first = fail(Errc::closed);
    CHECK(shared.use_count() == 2);
    second = first;
    CHECK(shared.use_count() == 1);
    CHECK(outcome(second) == Errc::closed);
}

TEST_CASE("a result may be assigned from a part of itself") {
    struct Page {
        int number = 0;
        std::unique_ptr<Result<Page>> next{};
    };
    Result<Page> page = Page{1, std::make_unique<Result<Page>>(Page{2})};
    page = std::move(*page->next);
    CHECK(page->number == 2);
}

TEST_CASE("a loop over the vector of a temporary result has that vector to itself") {
    const auto read = [] { return lend::Result<std::vector<int>>(std::vector{1, 2}); };
    STATIC_REQUIRE(std::is_same_v<decltype(read().value()), std::vector<int>>);
    int sum = 0;
    for (const int number : *read()) sum += number;
    CHECK(sum == 3);
}

}  // namespace lend::test::result_rules
