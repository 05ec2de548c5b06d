#pragma once

#include <chrono>
#include <cstddef>
#include <initializer_list>
#include <lend/base/duration.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/io/child/signal_name.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lend {

/// How a child ended. Both are empty if the host ignores SIGCHLD, or reaped the child itself.
struct ExitStatus {
    std::optional<int> code{};
    std::optional<int> signal{};

    [[nodiscard]] std::string message() const {
        if (code) return "exited with code " + std::to_string(*code);
        if (!signal) return "exited, status unknown";
        const char* const name = detail::signal_name(*signal);
        return "was killed by signal " + std::to_string(*signal) +
               (name != nullptr ? std::string(" (SIG") + name + ')' : "");
    }
};

/// What becomes of a child's standard error.
enum class Stderr : unsigned char {
    inherit,
    discard,
    keep_tail,  // its last 2 KiB go into the error that says how the child died
};

namespace detail {

/// A whole environment as "NAME=value" strings, or by default the host's.
struct Environment {
    Environment() = default;
    Environment(std::vector<std::string> given) : entries(std::move(given)) {}
    Environment(std::initializer_list<std::string> given) : entries(given) {}

    std::optional<std::vector<std::string>> entries;
};

}  // namespace detail

/// How to start a child. Nothing here passes through a shell.
struct Command {
    std::vector<std::string> argv{};  // a program without a slash is sought in the host's PATH
    std::string cwd{};                // empty inherits
    detail::Environment env{};        // {"NAME=value", ...} replaces the whole environment
    Stderr errors = Stderr::inherit;
    Duration grace = std::chrono::milliseconds(500);  // before SIGTERM, and again before SIGKILL
    std::ptrdiff_t max_message = 16 << 20;            // for each request and reply of a call
    std::ptrdiff_t shared_memory = 0;                 // bytes, for large framed messages
};

namespace detail {

/// Throws `std::invalid_argument` naming the first field that cannot work.
inline void validate(const Command& command) {
    constexpr std::ptrdiff_t largest = 0x7fffffff;  // what a frame's header can say
    const Validator field("Command");
    const auto refuse_nul = [&field](const std::string& name, const std::string& text) {
        field.require(name.c_str(), text.find('\0') == std::string::npos, "must not hold a NUL");
    };
    field.require("argv", !command.argv.empty(), "must not be empty");
    field.require("argv[0]", !command.argv[0].empty(), "must name a program");
    for (std::size_t i = 0; i < command.argv.size(); ++i) {
        refuse_nul("argv[" + std::to_string(i) + ']', command.argv[i]);
    }
    refuse_nul("cwd", command.cwd);
    for (std::size_t i = 0; command.env.entries && i < command.env.entries->size(); ++i) {
        const std::string name = "env[" + std::to_string(i) + ']';
        const std::string& entry = (*command.env.entries)[i];
        refuse_nul(name, entry);
        const std::size_t equals = entry.find('=');
        field.require(name.c_str(), equals != 0 && equals != std::string::npos,
                      "must be NAME=value");
    }
    field.require("grace", command.grace >= Duration(), "must not be negative");
    field.at_least("max_message", command.max_message, 0);
    field.at_most("max_message", command.max_message, largest);
    field.at_least("shared_memory", command.shared_memory, 0);
    field.at_most("shared_memory", command.shared_memory, largest);
}

}  // namespace detail
}  // namespace lend
