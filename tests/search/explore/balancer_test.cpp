// A fleet of any size and time scale, some of whose servers go bad, under any load.

#include <lend/pool.hpp>

#include <cmath>

#include "search/explore/trial.hpp"

namespace lend::test::trials::balancers {

using Seconds = std::chrono::duration<double>;

enum class Fault { none, refuses, hangs, freezes, fails_fast, fails_sometimes, slows_down };

struct Host {
    [[nodiscard]] bool is_well() const { return is_member && fault == Fault::none; }
    [[nodiscard]] bool answers() const {
        return is_member && (fault == Fault::none || fault >= Fault::fails_sometimes);
    }

    std::string name;
    int size;
    int tier;
    int weight;
    Fault planned = Fault::none;
    int fails_one_in = 2 + choose(9);
    Fault fault = Fault::none;
    bool is_member = false;
    int opening = 0;
    int working = 0;
    int refusals = 0;
    int failures = 0;
};

/// Adds one to a count for as long as it lives.
class Among {
public:
    explicit Among(int& count) : count_(count) { ++count_; }
    Among(const Among&) = delete;
    Among& operator=(const Among&) = delete;
    ~Among() { leave(); }
    /// False if it had left already.
    bool leave() {
        count_ -= is_in_ ? 1 : 0;
        return std::exchange(is_in_, false);
    }

private:
    int& count_;
    bool is_in_ = true;
};

inline double fraction() { return (choose(1 << 20) + 0.5) / (1 << 20); }
inline Seconds around(Seconds mean) { return -std::log(fraction()) * mean; }
inline Seconds some_lease() { return 50us * std::pow(2.4e6, fraction()); }  // up to two minutes

class Fleet {
public:
    Fleet() {
        const int count = std::array{1 + choose(3), 2 + choose(9), 1 + choose(50)}[choose(3U)];
        const int bad_one_in = std::array{2, 4, count}[choose(3U)];
        const bool has_tiers = one_in(3);
        const bool loses_first_tier = has_tiers && one_in(2);
        const bool is_one_fault = one_in(2);
        const auto any_fault = [] { return static_cast<Fault>(1 + choose(6)); };
        const Fault common = any_fault();
        for (int i = 0; i < count; ++i) {
            // Two draws in one call would come in an order of the compiler's choice.
            const int size = 1 + choose(one_in(2) ? 3 : 20);
            Host& host = add(has_tiers ? choose(3) : 0, size);
            if (one_in(bad_one_in) || (loses_first_tier && host.tier == 0))
                host.planned = is_one_fault ? common : any_fault();
            if (host.planned == Fault::none) tier_ = std::min(tier_, host.tier);
        }
        for (const Host& host : hosts_) {
            if (host.planned == Fault::none && host.tier == tier_) capacity_ += host.size;
            // One that still answers is not down, so it rightly keeps its tier in use.
            is_judged_ =
                is_judged_ && (host.tier >= tier_ || host.planned < Fault::fails_sometimes);
            const bool is_silent = host.planned == Fault::hangs || host.planned == Fault::freezes;
            if (is_silent && host.tier < tier_) silent_tiers_ = tier_;
            flaky_ += host.planned == Fault::fails_sometimes && host.tier == tier_ ? 1 : 0;
            bad_ += host.planned != Fault::none && host.tier <= tier_ ? 1 : 0;
        }
        // While a long lease holds a slot the rest may be too few. Then a flaky member is let help,
        // and if none is left, those who have long waited are given trials.
        const int long_leases = variety_ == 2 && (flaky_ > 0 || capacity_ == 1) ? 1 : 0;
        is_judged_ = is_judged_ && load_ * capacity_ < capacity_ - long_leases;
        gap_ = lease_ / (load_ * std::max(capacity_, 1));
    }

    Task<> run() {
        co_await scope([this](Scope& callers) { return go_through_faults(callers); });
    }

    Task<> go_through_faults(Scope& callers) {
        co_await send(callers, warm_up_, gap_);
        unserved_ = 0;
        const Stopwatch watch;
        for (Host& host : hosts_) host.fault = host.planned;

        // Each bad member must be met a few times, and one that fails one lease in ten more often.
        const int grace = std::max(100, 25 * bad_) + 200 * flaky_;
        co_await send(callers, grace, std::max(gap_, Seconds(2s) / grace));
        // No lease can be seen to hang before it is overdue.
        co_await send(callers, static_cast<int>(std::min(12 * lease_ / gap_, 2000.0)), gap_);
        // A whole tier that is silent may only have long leases, until they pass their limit.
        if (silent_tiers_ > 0) co_await send(callers, 200, silent_tiers_ * 3 * limit() / 200);
        is_counting_ = true;
        for (int part = 0; part < 6; ++part) {
            co_await send(callers, requests / 6, gap_);
            if (comes_and_goes_) replace_one();
        }
        outage_ = watch.elapsed();
    }

    void check() {
        if (!rest_.reached() || waiting_ == 0) return;
        int opening = 0;
        int lowest = std::numeric_limits<int>::max();
        for (const Host& host : hosts_) {
            opening += host.opening;
            if (host.answers()) lowest = std::min(lowest, host.tier);
        }
        if (waiting_ <= opening) return;
        const auto has_room = [lowest](const Host& host) {
            return host.is_well() && host.tier == lowest && host.working + host.opening < host.size;
        };
        if (std::ranges::none_of(hosts_, has_room)) return;
        // A lower tier may not yet be known to be down.
        for (const auto& member : members_of(servers_)) {
            const Host& host = hosts_.at(std::stoul(member.stats.name));
            if (member.tier < lowest && (!member.set_aside_for || member.stats.waiting > 0)) return;
            // The first leases to end are the shortest, so a cold balancer has too little patience.
            const bool is_cold = warm_up_ == 0 && !is_counting_;
            if (has_room(host) && member.set_aside_for) return void(wronged_ += is_cold ? 0 : 1);
        }
        throw std::logic_error("broken: nobody waits beside a healthy member with room");
    }

    void conclude() const {
        if (is_judged_ && load_ <= 0.1 && warm_up_ > 0 && silent_tiers_ == 0 && unserved_ > 0)
            throw std::logic_error("broken: a caller finds a healthy member in time");
        for (const Host& host : hosts_) {
            if (is_judged_ && host.refusals > 40 + outage_ / 1500ms)
                throw std::logic_error("broken: a server that refuses is left alone");
        }
        // Under overload a small tier may finish nothing in time, and is then left on purpose.
        if (wronged_ * (load_ > 1 ? 10 : 20) > requests)
            throw std::logic_error(
                "broken: a healthy member is seldom set aside, and not for long");
        if (is_judged_ && failed_ * 100 >= requests)
            throw std::logic_error("broken: under 1 % of requests fail");
    }

private:
    static constexpr int requests = 3000;

    [[nodiscard]] Seconds limit() const { return std::max(Seconds(500ms), 60 * lease_); }

    Host& add(int tier, int size) {
        Host& host = hosts_.emplace_back(
            Host{std::to_string(hosts_.size()), size, tier, one_in(3) ? 1 + choose(10) : 1});
        host.is_member = true;
        servers_.add(
            Pool<Host*>::of({.name = host.name, .maximum = size, .observer = [](const Event&) {}},
                            [&host, kept = kept_] { return open(host); }),
            {.tier = tier, .weight = host.weight});
        return host;
    }

    void replace_one() {
        Host& old = hosts_.at(choose(hosts_.size()));
        if (!old.is_well()) return;
        const bool goes_first = one_in(2);
        if (goes_first) servers_.remove(old.name);
        add(old.tier, old.size);
        servers_.remove(old.name);
        old.is_member = false;
    }

    static Task<Result<Host*>> open(Host& host) {
        const Among opening(host.opening);
        co_await sleep(host.fault == Fault::hangs ? forever : 100us * choose(30));
        if (host.fault == Fault::refuses)
            co_return ++host.refusals, fail(std::errc::connection_refused);
        co_return &host;
    }

    Task<Result<void>> work(Host& host) const {
        const Among working(host.working);
        Seconds time = variety_ == 0 ? lease_ : around(lease_);
        if (variety_ == 2 && one_in(200)) time = 20 * lease_;
        const bool fails = host.fault == Fault::refuses || host.fault == Fault::fails_fast ||
                           (host.fault == Fault::fails_sometimes && one_in(host.fails_one_in));
        if (host.fault == Fault::slows_down) time = std::min(time, 4 * lease_) * 10;
        const bool hangs = host.fault == Fault::hangs || host.fault == Fault::freezes;
        co_await sleep(hangs ? forever : Duration(fails ? time / 50 : time));
        if (fails) co_return fail(std::errc::connection_reset);
        co_return Result<void>();
    }

    Task<> request(bool is_counted) {
        Among waiting(waiting_);
        Host* used = nullptr;
        const auto begin = [&](Host* host) { return waiting.leave(), used = host, work(*host); };
        const auto done = co_await servers_.with(begin).within(limit());
        unserved_ += waiting.leave() ? 1 : 0;
        if (done) co_return;
        // Among many bad members, a light one may not have been met twice in the time of grace.
        const bool is_evidence = used != nullptr && bad_ > 10 && ++used->failures <= 3;
        failed_ += is_counted && !is_evidence ? 1 : 0;
    }

    Task<> send(Scope& callers, int count, Seconds gap) {
        for (int i = 0; i < count; ++i) {
            callers.spawn(request(is_counting_));
            co_await sleep(around(gap));
        }
    }

    const Seconds lease_ = some_lease();
    const int variety_ = choose(3);
    const double load_ = std::array{0.01, 0.1, 0.3, 0.6, 1.5}[choose(5U)];  // of the healthy
    const int warm_up_ = 200 * choose(3);
    const bool comes_and_goes_ = one_in(3);
    const std::shared_ptr<std::deque<Host>> kept_ = std::make_shared<std::deque<Host>>();
    std::deque<Host>& hosts_ = *kept_;  // an open may outlast the fleet
    Balancer<Host*> servers_;
    int tier_ = 3;  // the lowest that keeps a healthy member
    int capacity_ = 0;
    int bad_ = 0;
    int flaky_ = 0;
    int silent_tiers_ = 0;
    Seconds gap_{};
    Seconds outage_{};
    bool is_judged_ = true;
    bool is_counting_ = false;
    int waiting_ = 0;
    int unserved_ = 0;
    int failed_ = 0;
    int wronged_ = 0;
    Rest rest_;
};

TEST_CASE("a Balancer under random fleets and loads and faults fails few and idles no room") {
    ExploreOptions some = seeds();
    some.seeds = (some.seeds + 49) / 50;
    some.time_limit = forever;
    const auto runs = explore(some, [](Simulator& simulator) {
        Fleet fleet;
        judge(simulator, fleet, fleet.run());
        fleet.conclude();
    });
    CHECK(runs > 0);
}

/// The first member stops answering. No lease of it fails or ends, and it never runs out of room.
inline Task<> freeze_one_of(int count) {
    const Seconds lease = some_lease();
    bool is_frozen = false;
    int swallowed = 0;
    const Balancer<int> servers;
    for (int i = 0; i < count; ++i) {
        const PoolOptions roomy{
            .name = std::to_string(i), .maximum = 1000, .observer = [](const Event&) {}};
        servers.add(Pool<int>::of(roomy, [i] { return i; }));
    }
    const auto work = [&](int server) -> Task<> {
        const bool hangs = is_frozen && server == 0;
        swallowed += hangs ? 1 : 0;
        co_await sleep(hangs ? forever : Duration(around(lease)));
    };
    const auto request = [&]() -> Task<> { (void)co_await servers.with(work); };
    co_await scope([&](Scope& callers) -> Task<> {
        for (int i = 0; i < 1200; ++i) {
            is_frozen = i >= 200;
            callers.spawn(request());
            co_await sleep(around(std::max<Seconds>(2 * lease, 5ms)));
        }
        callers.cancel();
    });
    if (swallowed > 50) throw std::logic_error("broken: a silent member gets only trials");
}

TEST_CASE("a Balancer under random freezes feeds no member that is silent") {
    ExploreOptions some = seeds();
    some.seeds = (some.seeds + 199) / 200;
    some.time_limit = forever;
    const auto runs =
        explore(some, [](Simulator& simulator) { simulator.run(freeze_one_of(2 + choose(9))); });
    CHECK(runs > 0);
}

}  // namespace lend::test::trials::balancers
