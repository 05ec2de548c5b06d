#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "support/sockets.hpp"

namespace lend::test {

/// A private Redis on loopback that keeps nothing. It is killed with this object.
class Redis {
public:
    static Task<Redis> start(bool speaks_tls = false, std::vector<std::string> options = {},
                             int same_port = 0) {
        for (int attempt = 0; attempt < 20; ++attempt) {
            // Someone else may take it first.
            const int port = same_port != 0 ? same_port : ReservedPort().port();
            Command command{.argv = {"setpriv", "--pdeathsig=KILL", "redis-server", "--bind",
                                     "127.0.0.1", "--save", ""}};
            command.argv.insert(
                command.argv.end(),
                {"--port", "0", speaks_tls ? "--tls-port" : "--port", std::to_string(port)});
            command.argv.insert(command.argv.end(), options.begin(), options.end());
            Process process = spawn(command).value();
            for (;;) {
                const auto line = co_await process.read_line();
                if (!line) break;
                if (line->find("Ready to accept") != line->npos)
                    co_return Redis(std::move(process), port);
            }
        }
        throw std::runtime_error("redis-server did not start; tests/run installs it");
    }

    Redis(Redis&&) noexcept = default;
    ~Redis() { signal(SIGKILL); }

    /// The kernel goes on accepting its connections, and nothing answers.
    void freeze() const { signal(SIGSTOP); }

    void thaw() const { signal(SIGCONT); }

    Task<> kill() {
        signal(SIGKILL);
        static_cast<void>(co_await process_.stop());
    }

    [[nodiscard]] std::string url(const std::string& login = "") const {
        return "redis://" + login + "127.0.0.1:" + std::to_string(port_);
    }

    [[nodiscard]] int port() const { return port_; }

private:
    Redis(Process process, int port) : process_(std::move(process)), port_(port) {}

    void signal(int number) const {
        if (process_.pid() > 0) ::kill(process_.pid(), number);
    }

    Process process_;
    int port_;
};

}  // namespace lend::test
