#pragma once

#include <exception>
#include <lend/base/errc.hpp>
#include <lend/base/support/text.hpp>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>

namespace lend::detail {

/// Why an open failed, or why a caller was refused. Immutable once shared.
struct Fault {
    Errc kind = Errc::open_failed;
    std::string text{};
    std::error_code code{};                 // the failure, where that is a code
    std::shared_ptr<const void> failure{};  // what `open` returned
    std::exception_ptr exception{};         // what `open` threw
};

/// Null stands for a failure that there was no memory to describe.
using SharedFault = std::shared_ptr<const Fault>;

template <class Failure>
[[nodiscard]] SharedFault fault_of(Failure failure) {
    Fault fault{.text = text_of(failure)};
    if constexpr (std::is_convertible_v<const Failure&, std::error_code>) {
        fault.code = failure;
    } else if constexpr (std::is_same_v<Failure, std::errc>) {
        fault.code = std::make_error_code(failure);
    }
    fault.failure = std::make_shared<Failure>(std::move(failure));
    return std::make_shared<Fault>(std::move(fault));
}

/// The fault of an open that threw, or with no exception, of one that passed `limit`.
[[nodiscard]] inline SharedFault fault_of_open(const std::exception_ptr& exception,
                                               Duration limit = {}) noexcept try {
    return std::make_shared<Fault>(
        exception ? Fault{.text = text_of(exception), .exception = exception}
                  : Fault{Errc::timed_out, "timed out after " + text_of(limit)});
} catch (...) {
    return nullptr;
}

[[nodiscard]] inline SharedFault fault_of_closed(const char* why) noexcept try {
    return std::make_shared<Fault>(Fault{Errc::closed, why});
} catch (const std::bad_alloc&) {
    return nullptr;
}

/// The fault of an open that has nowhere to run: the background thread could not start, or with no
/// exception, the program is exiting.
[[nodiscard]] inline SharedFault fault_of_no_home(const std::exception_ptr& exception) noexcept {
    return exception ? fault_of_open(exception) : fault_of_closed("the program is exiting");
}

[[nodiscard]] inline SharedFault fault_of_fork() noexcept {
    return fault_of_closed("the pool was in use before fork(), so the child needs one of its own");
}

[[nodiscard]] inline SharedFault fault_of_blocked_loop() noexcept try {
    return fault_of_open(std::make_exception_ptr(
        std::logic_error("lend: this wait cannot end, since the pool needs an event loop that is "
                         "stopped or that this thread should run; co_await it in that loop")));
} catch (const std::bad_alloc&) {
    return nullptr;
}

}  // namespace lend::detail
