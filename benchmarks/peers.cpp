// Contestants in other languages, from peers/. Each stays up for the whole run, so that a JIT stays
// warm, and sleeps between its rounds. It keeps its own time. The lines are:
//
//   from it, once    the names of its workloads
//   to it            callers threads holds limit_ns pool_size iterations_per_caller watch_ns
//   from it          elapsed_ns uses, and if watch_ns is not 0, each caller's `Record`
//
// A client of a server finds that in $BENCH_REDIS_PORT or $BENCH_POSTGRES.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>

#include "child.hpp"
#include "harness.hpp"

namespace bench {
namespace {

void ask_for_round(Child& peer, const std::string& contestant, Trial& trial) {
    using std::chrono::nanoseconds;
    const Workload& workload = trial.workload;
    std::ostringstream request;
    request << workload.callers << ' ' << workload.threads << ' ' << workload.holds << ' '
            << (workload.limited ? nanoseconds(wait_limit).count() : 0) << ' ' << pool_size << ' '
            << trial.iterations_per_caller << ' ' << nanoseconds(trial.watch_for).count();
    peer.write_line(request.str());

    std::istringstream answer(peer.read_line());
    std::int64_t elapsed = 0;
    answer >> elapsed >> trial.counters[0].uses;
    for (Record& record : trial.records) {
        answer >> record.acquires;
        for (std::int64_t& count : record.waits) answer >> count;
    }
    if (!answer || elapsed <= 0) throw std::runtime_error(contestant + " gave a malformed answer");
    trial.elapsed = nanoseconds(elapsed);
}

}  // namespace

void enter_peer(const std::string& contestant, const std::string& program) {
    const auto peer = std::make_shared<Child>(std::vector{program});
    const auto round = [=](Trial& trial) { ask_for_round(*peer, contestant, trial); };
    std::istringstream names(peer->read_line());
    for (std::string name; names >> name;) {
        const auto found = std::ranges::find(workloads, name, &Workload::name);
        if (found == workloads.end()) throw std::runtime_error("a peer asked for workload " + name);
        entries().push_back({contestant, *found, round, round});
        if ((*found)->batches) entries().back().watched = nullptr;
    }
}

}  // namespace bench
