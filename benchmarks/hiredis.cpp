// hiredis's async client, with callbacks on a bare poll loop. Of 1, 2, 4 and 8 connections, four
// are its fastest.

#include <hiredis/async.h>
#include <poll.h>

#include <array>
#include <deque>
#include <exception>
#include <memory>
#include <string>

#include "bench.hpp"
#include "get_set.hpp"

namespace bench::with_hiredis {
namespace {

constexpr std::size_t connections = 4;

struct Link {
    explicit Link(int port) : context(redisAsyncConnect("127.0.0.1", port), redisAsyncFree) {
        context->ev.data = this;
        context->ev.addWrite = [](void* self) { static_cast<Link*>(self)->has_output = true; };
        context->ev.delWrite = [](void* self) { static_cast<Link*>(self)->has_output = false; };
    }

    std::unique_ptr<redisAsyncContext, void (*)(redisAsyncContext*)> context;
    bool has_output = true;
};

struct Caller {
    void send() {
        if (!pace.next()) return void(--running);
        const bool sets = own.next();
        std::array words{sets ? "SET" : "GET", own.key.c_str(), own.value.c_str()};
        const std::array<std::size_t, 3> sizes{3, own.key.size(), own.value.size()};
        redisAsyncCommandArgv(link.context.get(), answered, this, sets ? 3 : 2, words.data(),
                              sizes.data());
    }

    static void answered(redisAsyncContext*, void* given, void* self) {
        Caller& caller = *static_cast<Caller*>(self);
        const auto* const reply = static_cast<const redisReply*>(given);
        if (reply == nullptr) std::terminate();  // hiredis has freed the connection
        if (caller.own.is_right({reply->str, reply->len})) ++caller.trial.counters[0].uses;
        caller.send();
    }

    Trial& trial;
    Link& link;
    int& running;
    GetSet own;
    Timed pace{trial};
};

void run(Trial& trial) {
    if (trial.redis_port == 0) throw Unavailable("no --redis-port was given");
    std::deque<Link> links;
    while (links.size() < connections) links.emplace_back(trial.redis_port);
    int running = trial.workload.callers;
    std::deque<Caller> callers;
    for (int i = 0; i < running; ++i)
        callers.push_back({trial, links[callers.size() % connections], running, GetSet(i)});

    trial.time([&] {
        for (Caller& caller : callers) caller.send();
        for (std::array<pollfd, connections> events{}; running > 0;) {
            for (std::size_t i = 0; i < connections; ++i) {
                if (links[i].has_output) redisAsyncHandleWrite(links[i].context.get());
                events[i] = {links[i].context->c.fd,
                             static_cast<short>(POLLIN | (links[i].has_output ? POLLOUT : 0)), 0};
            }
            ::poll(events.data(), connections, -1);
            for (std::size_t i = 0; i < connections; ++i) {
                if ((events[i].revents & ~POLLOUT) == 0) continue;
                redisAsyncHandleRead(links[i].context.get());
                if (links[i].has_output) redisAsyncHandleWrite(links[i].context.get());
            }
        }
    });
}

const Version version("hiredis",
                      std::to_string(HIREDIS_MAJOR) + '.' + std::to_string(HIREDIS_MINOR));
const Enter entered("hiredis", {&get_set_64, &get_set_512}, run);

}  // namespace
}  // namespace bench::with_hiredis
