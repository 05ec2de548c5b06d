// Another program, spoken to in lines. It does not use lend, which is under test.
#pragma once

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace bench {

class Child {
public:
    explicit Child(std::vector<std::string> command) : name_(command.at(0)) {
        std::vector<char*> argv;
        argv.reserve(command.size() + 1);
        for (std::string& word : command) argv.push_back(word.data());
        argv.push_back(nullptr);

        std::array<int, 2> ends{};
        if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail(errno);
        posix_spawn_file_actions_t actions;
        ::posix_spawn_file_actions_init(&actions);
        ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
        ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        const int error = ::posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
        ::posix_spawn_file_actions_destroy(&actions);
        ::close(ends[1]);
        fd_ = ends[0];
        if (error != 0) {
            ::close(fd_);
            fail(error);
        }
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() { finish(); }

    void write_line(const std::string& text) const {
        const std::string line = text + '\n';
        if (::send(fd_, line.data(), line.size(), MSG_NOSIGNAL) < 0) fail(errno);
    }

    std::string read_line() {
        while (unread_.find('\n') == std::string::npos) {
            if (!read_more()) throw std::runtime_error(name_ + " ended without an answer");
        }
        const auto end = unread_.find('\n');
        return std::exchange(unread_, unread_.substr(end + 1)).substr(0, end);
    }

    /// Reads on to the next line that begins with `label`.
    double number_after(const std::string& label) {
        for (;;) {
            const std::string line = read_line();
            if (line.starts_with(label)) return std::stod(line.substr(label.size()));
        }
    }

    /// Ends its input, which tells it to go, and waits. True if it succeeded.
    bool finish() {
        if (fd_ < 0) return false;
        ::shutdown(fd_, SHUT_WR);
        while (read_more()) unread_.clear();
        ::close(std::exchange(fd_, -1));
        int status = 0;
        return ::waitpid(pid_, &status, 0) == pid_ && status == 0;
    }

private:
    [[noreturn]] void fail(int error) const {
        throw std::system_error(error, std::generic_category(), name_);
    }

    bool read_more() {
        std::array<char, 4096> bytes{};
        const auto count = ::read(fd_, bytes.data(), bytes.size());
        if (count > 0) unread_.append(bytes.data(), static_cast<std::size_t>(count));
        return count > 0;
    }

    std::string name_;
    std::string unread_;
    pid_t pid_ = 0;
    int fd_ = -1;
};

}  // namespace bench
