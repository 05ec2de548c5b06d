#include <lend/io.hpp>

#include <fcntl.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/child.hpp"
#include "support/processes.hpp"
#include "support/seccomp.hpp"
#include "support/sockets.hpp"

namespace lend::test::process_test {

using namespace std::chrono_literals;
using Catch::Matchers::EndsWith;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

Process start(const Command& command) { return spawn(command).value(); }

std::string output_of(const Command& command) {
    Process process = start(command);
    std::string lines;
    while (const auto line = run(process.read_line().within(patience))) lines += *line + ';';
    return lines;
}

std::string every_byte(std::size_t size) {
    std::string bytes(size, '\0');
    for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 257);
    return bytes;
}

bool echoes_frame(Process& process, std::size_t size) {
    const std::string bytes = every_byte(size);
    return text_of(run(process.call_framed(bytes).within(patience))) == bytes;
}

TEST_CASE("arguments reach a child as they are") {
    CHECK(output_of({.argv = {"printf", "%s\\n", "a b", "$HOME; *", ""}}) == "a b;$HOME; *;;");
}

TEST_CASE("a child inherits the environment and the directory unless they are given") {
    const std::string here = std::filesystem::current_path();
    const std::string path = std::getenv("PATH");

    CHECK(output_of({.argv = {"env"}, .env = {"A=1", "B="}}) == "A=1;B=;");
    CHECK(output_of({.argv = {"env"}, .env = std::vector<std::string>()}).empty());
    CHECK(output_of({.argv = {"pwd", "-P"}, .cwd = "/proc"}) == "/proc;");
    CHECK(output_of({.argv = {"printenv", "PATH"}}) == path + ';');
    CHECK(output_of({.argv = {"pwd", "-P"}}) == here + ';');
}

TEST_CASE("a command that cannot work is refused by name") {
    const auto refusal = [](const Command& command) {
        const auto process = spawn(command);
        return process ? "started" : process.error().message();
    };
    const auto names = [&](const Command& command, const char* name) {
        return refusal(command).find(name) != std::string::npos;
    };
    CHECK(names({}, "argv must not be empty"));
    CHECK(names({.argv = {""}}, "argv[0]"));
    CHECK(names({.argv = {"cat", std::string("a\0b", 3)}}, "argv[1]"));
    CHECK(names({.argv = {"cat"}, .cwd = std::string("/\0", 2)}, "cwd"));
    CHECK(names({.argv = {"cat"}, .env = {"A=1", "B"}}, "env[1]"));
    CHECK(names({.argv = {"cat"}, .grace = -1s}, "grace"));
    CHECK(names({.argv = {"cat"}, .max_message = unlimited}, "max_message"));
    CHECK(names({.argv = {"cat"}, .shared_memory = -1}, "shared_memory"));
    CHECK(names({.argv = {"cat"}, .cwd = "/no/such"}, "working directory \"/no/such\""));
    CHECK(refusal({.argv = {"no-such"}}) == "cannot start \"no-such\": No such file or directory");
    CHECK(outcome(spawn({.argv = {"no-such"}})) == std::errc::no_such_file_or_directory);
    CHECK(outcome(spawn({.argv = {"/dev/null"}})) == std::errc::permission_denied);
    CHECK(outcome(spawn({})) == std::errc::invalid_argument);
}

TEST_CASE("a child holds only the descriptors meant for it") {
    const detail::Descriptor inheritable(::open("/dev/null", O_RDONLY));
    const Process sibling = start(scripted());
    Command command = shell("ls /proc/$$/fd; true");
    command.errors = Stderr::keep_tail;
    CHECK(output_of(command) == "0;1;2;");
    command.shared_memory = 1;
    CHECK(output_of(command) == "0;1;2;3;");
}

TEST_CASE("a flood on standard error blocks nobody and only its tail is kept") {
    Command command = shell("seq 100000 >&2; exit 1");
    command.errors = Stderr::keep_tail;
    Process process = start(command);
    const std::string error = ask(process, "");
    CHECK_THAT(error, EndsWith("99999\n100000"));
    CHECK(error.size() < 2100);
}

TEST_CASE("messages far larger than a pipe go both ways at once") {
    Process cat = start({.argv = {"cat"}});
    for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 4 * mebibyte}) {
        const std::string line(size, 'x');
        CHECK((ask(cat, line) == line));
        CHECK(echoes_frame(cat, size));
    }
    CHECK(cat.is_clean());
}

TEST_CASE("a refused request leaves the child as it was") {
    Process cat = start({.argv = {"cat"}, .max_message = 4});
    CHECK(outcome(run(cat.call("a\nb"))) == std::errc::invalid_argument);
    CHECK(outcome(run(cat.call("12345"))) == Errc::too_large);
    CHECK(outcome(run(cat.call_framed("12345"))) == Errc::too_large);
    CHECK(cat.is_clean());
    CHECK(ask(cat, "1234") == "1234");
    CHECK(echoes_frame(cat, 4));
}

TEST_CASE("a call that finds either direction in use leaves the child as it was") {
    Process process = start(shell("kill -STOP $$; exec cat 3>&1 >/dev/null", patience));
    REQUIRE(eventually([&] { return state_of(process.pid()) == 'T'; }));
    const auto intrude = [&]() -> Task<std::error_code> {
        const auto reply = co_await process.call("me too");
        ::kill(process.pid(), SIGCONT);
        co_return outcome(reply);
    };
    const auto [written, refusal] =
        run(all(process.write_all(std::string(mebibyte, 'x')), intrude()));
    CHECK(outcome(written) == success);
    CHECK(refusal == std::errc::operation_in_progress);
    CHECK(process.is_clean());
}

TEST_CASE("a reply past the limit or outside the region is an error") {
    const auto failure = [](const char* script, bool framed) {
        Command command = shell(script);
        command.max_message = 100;
        command.shared_memory = 8;
        Process process = start(command);
        const auto reply = run((framed ? process.call_framed("") : process.call("")));
        CHECK_FALSE(process.is_clean());
        return outcome(reply);
    };
    CHECK(failure("exec cat /dev/zero", false) == Errc::too_large);
    CHECK(failure(R"(printf '\0\0\0\145'; exec sleep 100)", true) == Errc::too_large);
    CHECK(failure(R"(printf '\200\0\0\11'; exec sleep 100)", true) == std::errc::bad_message);
}

TEST_CASE("a call never takes the reply that an abandoned call or read left behind") {
    Process process = start(scripted());
    const bool by_call = GENERATE(true, false);
    ::kill(process.pid(), SIGSTOP);
    REQUIRE(eventually([&] { return state_of(process.pid()) == 'T'; }));
    if (!by_call) run(process.write_all("first\n")).value();
    const auto first = run((by_call ? process.call("first") : process.read_line()).within(10ms));
    ::kill(process.pid(), SIGCONT);

    CHECK(outcome(first) == Errc::timed_out);
    CHECK(outcome(run(process.call("second"))) == std::errc::state_not_recoverable);
    CHECK_FALSE(process.is_clean());
}

TEST_CASE("large frames go through the shared region and the rest through the pipe") {
    Process cat = start({.argv = {"cat"}, .shared_memory = 8192});
    for (const std::size_t size : {0U, 4095U, 4096U, 8192U, 8193U}) CHECK(echoes_frame(cat, size));

    Command command = shell(R"sh(header=$(head -c 4 | od -An -tx1 | tr -d ' ')
                                 truncate -s 0 /dev/fd/3 2>/dev/null
                                 printf $header 1<>/dev/fd/3
                                 printf '\200\0\0\12')sh");
    command.shared_memory = 8192;
    Process worker = start(command);
    CHECK(text_of(run(worker.call_framed(std::string(4096, 'x')))) == "80001000xx");
}

TEST_CASE("a failed call says how the child died") {
    Process exits = start(scripted());
    CHECK(ask(exits, "exit") == "!\"sh\" exited with code 3");
    Process killed = start(shell("read line; kill -KILL $$"));
    const auto reply = run(killed.call(""));
    CHECK(text_of(reply) == "!\"sh\" was killed by signal 9 (SIGKILL)");
    CHECK(outcome(reply) == std::errc::broken_pipe);
    CHECK(run(killed.stop()).signal == SIGKILL);
}

TEST_CASE("a child's exit ends a call although a stranger to its group holds the pipes") {
    Process process = start(scripted());
    REQUIRE(ask(process, "ready") == "ready");
    const std::string pipes = "/proc/" + std::to_string(process.pid()) + "/fd/";
    const detail::Descriptor input(::open((pipes + '0').c_str(), O_RDONLY | O_CLOEXEC));
    const detail::Descriptor output(::open((pipes + '1').c_str(), O_WRONLY | O_CLOEXEC));
    REQUIRE((input && output));
    CHECK(ask(process, "exit") == "!\"sh\" exited with code 3");
    CHECK(outcome(run(process.write_all(std::string(mebibyte, 'x')))) == std::errc::broken_pipe);
}

TEST_CASE("stop closes the input and then sends SIGTERM and then SIGKILL") {
    const auto end_of = [](const Command& command) {
        Process process = start(command);
        run(process.read_line()).value();
        const ExitStatus status = run(process.stop());
        CHECK(is_reaped(process.pid()));
        return status.message();
    };
    CHECK(end_of(shell("echo; cat; exit 5", forever)) == "exited with code 5");
    CHECK(end_of(shell("echo; exec sleep 100", 200ms)) == "was killed by signal 15 (SIGTERM)");
    CHECK(end_of(shell("trap '' TERM; echo; sleep 100")) == "was killed by signal 9 (SIGKILL)");
}

TEST_CASE("the output can be read after the input is closed") {
    Process sort = start({.argv = {"sort"}});
    run(sort.write_all("b\na\n")).value();
    sort.close_input();
    CHECK_FALSE(sort.is_clean());
    CHECK(text_of(run(sort.read_exact(4))) == "a\nb\n");
    CHECK(outcome(run(sort.write_all("c\n"))) == std::errc::broken_pipe);
}

TEST_CASE("closing the input ends a write that waits for room") {
    Process process = start(shell("exec sleep 100"));
    const auto close = [&]() -> Task<> {
        co_await sleep(10ms);
        process.close_input();
    };
    const std::string bytes(mebibyte, 'x');
    Scheduler scheduler({.backend = GENERATE(Backend::automatic, Backend::epoll)});
    const auto end_of = [&](auto write) {
        return outcome(std::get<0>(scheduler.run(all(std::move(write).within(5s), close()))));
    };
    const bool by_call = GENERATE(true, false);
    CHECK((by_call ? end_of(process.call(bytes)) : end_of(process.write_all(bytes))) ==
          std::errc::broken_pipe);
}

TEST_CASE("a process that is destroyed or assigned over leaves no zombie and no grandchild") {
    std::optional<Process> process = start(scripted());
    const pid_t first = process->pid();
    const pid_t sleeper = std::stoi(ask(*process, "fork"));
    *process = start(shell("trap '' TERM; sleep 100"));
    CHECK(eventually([&] { return is_reaped(first) && is_dead(sleeper); }));
    process.reset();
    CHECK(eventually(has_no_child));
}

TEST_CASE("a child outlives the thread that spawned it") {
    std::optional<Process> process;
    std::thread([&] { process = start(scripted()); }).join();
    CHECK(ask(*process, "alive") == "alive");
}

// The sanitizers cannot start a thread in the child of a process that has several.
#ifndef LEND_TEST_SANITIZED

TEST_CASE("standard error is inherited or discarded or kept for the error") {
    const auto choice = GENERATE(Stderr::inherit, Stderr::discard, Stderr::keep_tail);
    const Exit host = in_child([choice] {
        Command command = shell("echo oops >&2; exit 7");
        command.errors = choice;
        Process process = start(command);
        return ask(process, "") == std::string("!\"sh\" exited with code 7") +
                                       (choice == Stderr::keep_tail ? ": oops" : "");
    });
    CHECK(host.code == 0);
    CHECK(host.errors == (choice == Stderr::inherit ? "oops\n" : ""));
}

TEST_CASE("writing to a child that exits unread is an error and raises no signal") {
    const bool is_old_kernel = GENERATE(false, true);
    const Exit host = in_child([&] {
        std::signal(SIGPIPE, SIG_DFL);
        if (is_old_kernel && !refuse_system_call(SYS_pwritev2, EOPNOTSUPP)) return false;
        const std::string bytes(mebibyte, 'x');
        Process written = start({.argv = {"true"}});
        Process called = start({.argv = {"true"}});
        const bool failed = outcome(run(written.write_all(bytes))) == std::errc::broken_pipe &&
                            ask(called, bytes) == "!\"true\" exited with code 0";
        sigset_t mask{};
        ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        return failed && ::sigismember(&mask, SIGPIPE) == 0 &&
               std::signal(SIGPIPE, SIG_DFL) == SIG_DFL && std::signal(SIGCHLD, SIG_DFL) == SIG_DFL;
    });
    CHECK(host.code == 0);
}

TEST_CASE("a child starts with default signals in a group of its own") {
    const Exit host = in_child([] {
        std::signal(SIGTERM, SIG_IGN);
        sigset_t all{};
        ::sigemptyset(&all);
        ::sigaddset(&all, SIGTERM);
        ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
        Process process = start({.argv = {"sleep", "100"}, .grace = 200ms});
        return ::getpgid(process.pid()) == process.pid() && run(process.stop()).signal == SIGTERM;
    });
    CHECK(host.code == 0);
}

TEST_CASE("a host that ignores SIGCHLD learns of an exit without its status") {
    const Exit host = in_child([] {
        std::signal(SIGCHLD, SIG_IGN);
        Process exits = start(scripted());
        Process stays = start(shell("exec sleep 100"));
        return ask(exits, "exit") == "!\"sh\" exited, status unknown" &&
               !run(stays.stop()).signal && eventually(has_no_child);
    });
    CHECK(host.code == 0);
}

TEST_CASE("a host with closed standard streams still talks to its children") {
    const Exit host = in_child([] {
        Command command = scripted();
        command.cwd = "/";
        command.errors = Stderr::keep_tail;
        command.shared_memory = 4096;
        for (const int fd : {0, 1, 2, 3}) ::close(fd);
        Process process = start(command);
        return ask(process, "hello") == "hello" &&
               ask(process, "exit") == "!\"sh\" exited with code 3";
    });
    CHECK(host.code == 0);
}

TEST_CASE("an exit is noticed where pidfd_open is refused") {
    const Exit host = in_child([] {
        if (!filter_system_calls(SYS_pidfd_open, SECCOMP_RET_ERRNO | ENOSYS, SECCOMP_RET_ALLOW)) {
            return false;
        }
        Process exits = start(scripted());
        Process stays = start(shell("exec sleep 100", 200ms));
        return ask(exits, "exit") == "!\"sh\" exited with code 3" &&
               run(stays.stop()).signal == SIGTERM && has_no_child();
    });
    CHECK(host.code == 0);
}

TEST_CASE("a wait that the kernel refuses fails the operation instead of spinning") {
    const Exit host = in_child([] {
        Scheduler scheduler({.backend = Backend::epoll});
        Process one = start(shell("exec sleep 100"));
        Process two = start(shell("exec sleep 100"));
        const std::string bytes(mebibyte, 'x');
        const auto refused = [&](auto task) {
            return outcome(scheduler.run(std::move(task).within(2s))) ==
                   std::errc::no_space_on_device;
        };
        const bool all_refused =
            filter_system_calls(SYS_epoll_ctl, SECCOMP_RET_ERRNO | ENOSPC, SECCOMP_RET_ALLOW) &&
            refused(one.read_line()) && refused(one.write_all(bytes)) && refused(two.call(bytes));
        scheduler.run(all(one.stop(), two.stop()));
        return all_refused;
    });
    CHECK(host.code == 0);
}

TEST_CASE("a spawn that runs out of descriptors at any step leaks none") {
    const Exit host = in_child([] {
        Command command = scripted();
        command.cwd = "/";
        command.errors = Stderr::keep_tail;
        command.shared_memory = 4096;
        run(start(command).stop());
        const std::ptrdiff_t before = open_descriptors();
        rlimit limit{};
        ::getrlimit(RLIMIT_NOFILE, &limit);
        const rlimit usual = limit;
        for (limit.rlim_cur = 5; ::setrlimit(RLIMIT_NOFILE, &limit) == 0; ++limit.rlim_cur) {
            auto process = spawn(command);
            if (process) {
                run(process->stop());
                break;
            }
            if (process.error() != std::errc::too_many_files_open) return false;
        }
        ::setrlimit(RLIMIT_NOFILE, &usual);
        return open_descriptors() == before && has_no_child();
    });
    CHECK(host.code == 0);
}

#endif

TEST_CASE("a process error keeps its text however many others follow") {
    const auto failure = [](int number) {
        return spawn({.argv = {"true"}, .cwd = "/no/such\n" + std::to_string(number)}).error();
    };
    const std::error_code first = failure(0);
    const std::string text = first.message();
    for (int number = 1; number < 600; ++number) REQUIRE(failure(number) != first);
    CHECK(first.message() == text);
    CHECK_THAT(text, Catch::Matchers::EndsWith("\"/no/such\\n0\": No such file or directory"));
    CHECK(failure(0) == first);
}

TEST_CASE("a child that reads no input ends when its host is killed") {
    const int signal = GENERATE(SIGINT, SIGKILL);
    const Exit host = in_child([signal] {
        const Process busy = start({.argv = {"sleep", "100"}});
        std::fprintf(stderr, "%d", busy.pid());
        std::signal(SIGINT, SIG_DFL);
        return std::raise(signal) == 0;
    });
    REQUIRE(host.signal == signal);
    CHECK(eventually([&] { return is_dead(std::stoi(host.errors)); }));
}

#ifndef LEND_TEST_SANITIZED
TEST_CASE("no signal goes to the number of a child that the host has reaped") {
    const Exit host = in_child([] {
        std::signal(SIGCHLD, SIG_IGN);
        if (!filter_system_calls(SYS_kill, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW))
            return false;
        Process exits = start(scripted(forever));
        return ask(exits, "exit") == "!\"sh\" exited, status unknown";
    });
    CHECK(host.code == 0);
}
#endif

}  // namespace lend::test::process_test
