// Lines from a socket, beside `getline`, and items through a `Channel`.

#include <lend/io.hpp>
#include <lend/scheduler.hpp>
#include <lend/sync.hpp>

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>

#include "bench.hpp"

namespace bench::with_streams {
namespace {

/// A socket that its own reader refills, with as many lines as fit its buffer.
class Feed {
public:
    explicit Feed(const Workload& workload) : usual_(&workload == &long_lines ? 4000 : 40) {
        if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_.data()) != 0)
            throw std::system_error(errno, std::generic_category(), "socketpair");
        for (; text_.size() < 100'000; ++count_) text_.append(length_of(count_), 'x') += '\n';
    }
    Feed(const Feed&) = delete;
    Feed& operator=(const Feed&) = delete;
    ~Feed() { ::close(ends_[1]); }

    /// It is the caller's to close.
    [[nodiscard]] int reading_end() const { return ends_[0]; }

    /// Gives the length of the next line, which can then be read.
    std::size_t next() {
        if (next_ == 0 && ::write(ends_[1], text_.data(), text_.size()) != std::ssize(text_))
            throw std::system_error(errno, std::generic_category(), "write");
        return length_of(std::exchange(next_, next_ + 1 == count_ ? 0 : next_ + 1));
    }

private:
    [[nodiscard]] std::size_t length_of(std::size_t line) const { return usual_ - 8 + line % 16; }

    std::size_t usual_;
    std::array<int, 2> ends_{};
    std::string text_;
    std::size_t count_ = 0;
    std::size_t next_ = 0;
};

void run_read_line(Trial& trial) {
    Feed feed(trial.workload);
    lend::Socket socket = lend::Socket::adopt(feed.reading_end());
    const auto read = [&]() -> lend::Task<> {
        for (Timed pace(trial); pace.next();) {
            const std::size_t length = feed.next();
            const lend::Result<std::string> line = co_await socket.read_line();
            if (line.value().size() == length) ++trial.counters[0].uses;
        }
    };
    trial.time([&] { lend::run(read()); });
}

void run_getline(Trial& trial) {
    Feed feed(trial.workload);
    std::FILE* const file = ::fdopen(feed.reading_end(), "r");
    char* line = nullptr;
    std::size_t room = 0;
    trial.time([&] {
        for (Timed pace(trial); pace.next();) {
            const std::size_t length = feed.next();
            if (std::cmp_equal(::getline(&line, &room, file), length + 1)) ++trial.counters[0].uses;
        }
    });
    std::free(line);
    std::fclose(file);
}

/// With `tries`, it awaits only when it must, as Asio's contestants do.
template <bool tries>
void run_channel(Trial& trial) {
    lend::Channel<Counter*> items(job_queue_size);
    const auto produce = [&]() -> lend::Task<> {
        for (Timed pace(trial); pace.next();) {
            if (tries && items.try_send(trial.counters.data())) continue;
            const lend::Result<void> sent = co_await items.send(trial.counters.data());
            if (!sent) co_return;
        }
    };
    const auto consume = [&]() -> lend::Task<> {
        for (Timed pace(trial); pace.next();) {
            Counter* counter = tries ? items.try_receive().value_or(nullptr) : nullptr;
            if (counter == nullptr) {
                const lend::Result<Counter*> item = co_await items.receive();
                counter = item.value();
            }
            ++counter->uses;
        }
    };
    trial.time([&] { lend::run(lend::all(produce(), consume())); });
}

const Enter entered[] = {
    {"lend", {&lines, &long_lines}, run_read_line},
    {"getline", {&lines, &long_lines}, run_getline},
    {"lend", channel, run_channel<false>},
    {"lend-try", channel, run_channel<true>},
};

}  // namespace
}  // namespace bench::with_streams
