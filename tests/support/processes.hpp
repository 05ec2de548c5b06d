#pragma once

#include <lend/io.hpp>

#include <sys/wait.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "support/threads.hpp"

namespace lend::test {

inline Command shell(std::string script, Duration grace = std::chrono::milliseconds(20)) {
    return {.argv = {"sh", "-c", std::move(script)}, .grace = grace};
}

/// Echoes each line, except those that tell it to misbehave.
inline Command scripted(Duration grace = std::chrono::milliseconds(20)) {
    return shell(R"(while read -r line; do case $line in
                        hang) exec sleep 100 ;;
                        exit) exit 3 ;;
                        fail) echo 'error: no such thing' ;;
                        twice) printf 'one\ntwo\n' ;;
                        fork) sleep 100 & echo $! ;;
                        *) echo "$line" ;;
                    esac; done)",
                 grace);
}

/// The reply, or the error's text behind a "!".
inline std::string text_of(const Result<std::string>& reply) {
    return reply ? *reply : '!' + reply.error().message();
}

/// Calls from a plain thread.
inline std::string ask(Process& process, const std::string& line) {
    return text_of(run(process.call(line).within(patience)));
}

/// Runs a program, and gives the first line that it prints and how it ends.
inline std::string ending_of(std::vector<std::string> argv) {
    Process process = spawn({.argv = std::move(argv), .grace = patience}).value();
    const std::string line = text_of(run(process.read_line().within(patience)));
    return line + ", " + run(process.stop()).message();
}

/// The kernel's letter for a process, such as 'Z' for a zombie; 0 if there is no such process.
inline char state_of(pid_t pid) {
    std::string line;
    std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line);
    return line.empty() ? '\0' : line[line.rfind(')') + 2];
}

inline bool is_reaped(pid_t pid) { return state_of(pid) == '\0'; }

/// For a grandchild, whose reaping is up to init.
inline bool is_dead(pid_t pid) {
    const char state = state_of(pid);
    return state == '\0' || state == 'Z' || state == 'X';
}

/// Neither a living one nor a zombie.
inline bool has_no_child() {
    siginfo_t info{};
    return ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD;
}

}  // namespace lend::test
