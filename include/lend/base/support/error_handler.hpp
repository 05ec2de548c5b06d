#pragma once

#include <cstdio>
#include <exception>
#include <lend/base/support/function.hpp>
#include <lend/base/support/text.hpp>
#include <string>

namespace lend::detail {

using ErrorHandler = Function<void(std::exception_ptr)>;

/// Gives a job's exception to `handler`. With none, or if that throws, prints one line.
inline void report_error(const ErrorHandler& handler, const char* pool,
                         std::exception_ptr error) noexcept {
    try {
        if (handler) return handler(error);
    } catch (...) {
        error = std::current_exception();
    }
    try {
        std::string text = text_of(error);
        for (char& letter : text) letter = letter == '\n' || letter == '\r' ? ' ' : letter;
        std::fprintf(stderr, "lend: %s: a job failed: %s\n", escaped(pool).c_str(), text.c_str());
    } catch (...) {
        std::fprintf(stderr, "lend: a job failed\n");
    }
}

}  // namespace lend::detail
