// A program that ends while it still uses libpq: exiting WAY CONNINFO. It links nothing else, and
// prints what came of the connection that met its end.

#include <lend/postgres.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <thread>

namespace {

namespace pg = lend::pg;
using namespace std::chrono_literals;

const char* conninfo = nullptr;

std::string connect_once() {
    const pg::Result<pg::Connection> connection = lend::run(pg::connect(conninfo));
    return connection ? "connected" : connection.error().message();
}

void say(const std::string& line) { ::dprintf(STDOUT_FILENO, "%s\n", line.c_str()); }

/// Older than all that `main` starts, and so destroyed after it.
struct Global {
    bool connects = false;

    ~Global() {
        if (connects) say(connect_once());
    }
} global;

std::atomic<bool> is_connecting = false;

/// Another thread goes on connecting until that fails.
void keep_connecting() {
    is_connecting = true;
    std::thread([] {
        std::string outcome = connect_once();
        while (outcome == "connected") outcome = connect_once();
        say(outcome);
        is_connecting = false;
        is_connecting.notify_one();
    }).detach();
}

/// A handler that is registered this late runs after the finalizers of all libraries. It keeps the
/// process alive for that thread.
[[gnu::destructor]] void linger() {
    ::on_exit([](int, void*) { is_connecting.wait(true); }, nullptr);
}

/// Returns once libpq is reading Kerberos's settings, from a pipe that ends a little later.
void connect_through_slow_kerberos() {
    const std::string pipe =
        std::filesystem::temp_directory_path() / ("lend-krb5-" + std::to_string(::getpid()));
    ::mkfifo(pipe.c_str(), 0600);
    ::setenv("KRB5_CONFIG", pipe.c_str(), 1);
    keep_connecting();
    const int writer = ::open(pipe.c_str(), O_WRONLY);
    ::unlink(pipe.c_str());
    std::thread([writer] {
        std::this_thread::sleep_for(300ms);
        ::close(writer);
    }).detach();
}

}  // namespace

int main(int, char** arguments) {
    const std::string_view way = arguments[1];
    conninfo = arguments[2];
    if (way == "opening") {
        const pg::Pool pool = pg::pool(conninfo, {.maximum = 8, .min_idle = 8});
        say(pool.acquire().wait() ? "connected" : "failed");
    } else if (way == "destructor") {
        global.connects = connect_once() == "connected";
    } else if (way == "thread") {
        static_cast<void>(connect_once());
        keep_connecting();
    } else if (way == "kerberos") {
        connect_through_slow_kerberos();
    }
}
