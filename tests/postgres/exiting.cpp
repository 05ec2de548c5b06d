// A program that ends while it still uses libpq: exiting WAY CONNINFO. It does not link OpenSSL
// itself, and prints what came of its last connection.

#include <lend/postgres.hpp>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

extern "C" void call_as_library_ends(void (*function)());

namespace {

namespace pg = lend::pg;
using namespace std::chrono_literals;

const char* conninfo = nullptr;

template <class Result>
std::string outcome_of(const Result& result) {
    return result ? "connected" : result.error().message();
}

std::string connect_once() { return outcome_of(lend::run(pg::connect(conninfo))); }

void say(const std::string& line) { ::dprintf(STDOUT_FILENO, "%s\n", line.c_str()); }

/// Older than all that `main` starts, and so destroyed after it.
struct Global {
    std::optional<pg::Pool> pool;

    ~Global() {
        if (!pool) return;
        pool->invalidate();
        say(outcome_of(pool->with([](pg::Connection& db) { return db.query("SELECT 1"); }).wait()));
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

/// From now on Kerberos reads its settings from a pipe, whose path this gives.
std::string pipe_for_kerberos() {
    std::string pipe =
        std::filesystem::temp_directory_path() / ("lend-krb5-" + std::to_string(::getpid()));
    ::mkfifo(pipe.c_str(), 0600);
    ::setenv("KRB5_CONFIG", pipe.c_str(), 1);
    return pipe;
}

/// Returns once libpq is inside Kerberos, which it leaves a little later.
void connect_through_slow_kerberos() {
    const std::string pipe = pipe_for_kerberos();
    keep_connecting();
    const int writer = ::open(pipe.c_str(), O_WRONLY);
    ::unlink(pipe.c_str());
    std::thread([writer] {
        std::this_thread::sleep_for(300ms);
        ::close(writer);
    }).detach();
}

/// Whoever enters Kerberos stays there: a request to cancel since libpq 17, and any open. The loop
/// goes on, and that step keeps the pool's one slot.
lend::Task<> wait_out_stuck_kerberos() {
    const pg::Pool pool = pg::pool(conninfo, {.maximum = 1});
    auto lease = (co_await pool.acquire()).value();
    const std::string pipe = pipe_for_kerberos();
    static_cast<void>(co_await lease.resource().query("SELECT pg_sleep(60)").within(10ms));
    lease.discard();
    int writer = -1;  // until the pipe has a reader
    while (writer < 0) {
        static_cast<void>(co_await pool.acquire().within(10ms));
        writer = ::open(pipe.c_str(), O_WRONLY | O_NONBLOCK);
    }
    const auto refused = co_await pool.acquire().within(10ms);
    const auto drained = co_await pool.drain().within(100ms);
    say(refused.error().code().message() + (drained ? ", drained" : ", still draining"));
    ::unlink(pipe.c_str());
    ::close(writer);
}

}  // namespace

int main(int, char** arguments) {
    const std::string_view way = arguments[1];
    conninfo = arguments[2];
    if (way == "opening") {
        const pg::Pool pool = pg::pool(conninfo, {.maximum = 8, .min_idle = 8});
        say(outcome_of(pool.acquire().wait()));
    } else if (way == "destructor") {
        global.pool = pg::pool(conninfo);
        global.pool->acquire().wait().value().give_back();
    } else if (way == "library") {
        static_cast<void>(connect_once());
        call_as_library_ends([] { say(connect_once()); });
    } else if (way == "thread") {
        static_cast<void>(connect_once());
        keep_connecting();
    } else if (way == "kerberos") {
        // A module that holds lend and never calls libpq must not put off the wait.
        if (::dlopen(LEND_TEST_PLUGIN, RTLD_NOW) == nullptr) say(::dlerror());
        connect_through_slow_kerberos();
    } else if (way == "stuck") {
        lend::run(wait_out_stuck_kerberos());
    }
}
