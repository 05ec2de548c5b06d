#include <lend/base.hpp>

#include <set>
#include <string>
#include <system_error>

#include "support/catch.hpp"

namespace lend::test::errc_rules {

TEST_CASE("every Errc is an error with a text of its own") {
    std::set<std::string> texts;
    for (const std::error_code code :
         {Errc::closed, Errc::open_failed, Errc::timed_out, Errc::overloaded, Errc::unavailable,
          Errc::cancelled, Errc::too_large, Errc::end_of_stream, Errc::unanswered}) {
        CHECK(code);
        CHECK_FALSE(code.message().empty());
        texts.insert(code.message());
    }
    CHECK(texts.size() == 9);
}

TEST_CASE("timeouts and cancellations equal the standard conditions") {
    CHECK(std::error_code(Errc::timed_out) == std::errc::timed_out);
    CHECK(std::error_code(Errc::closed) == std::errc::operation_canceled);
    CHECK(std::error_code(Errc::cancelled) == std::errc::operation_canceled);

    CHECK(std::error_code(Errc::closed) != Errc::cancelled);
    CHECK(std::error_code(Errc::timed_out) != std::errc::operation_canceled);
    // Both have small numbers, which must not be taken for errno values.
    CHECK(std::error_code(Errc::open_failed) != std::errc::no_such_file_or_directory);
}

}  // namespace lend::test::errc_rules
