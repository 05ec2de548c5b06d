#pragma once

#include <map>
#include <optional>

#include "search/explore/disturbance.hpp"
#include "search/explore/server.hpp"

namespace lend::test::trials {

/// Its token counts the copies that a pool keeps.
struct Key {
    int number;
    std::shared_ptr<int> token;
    bool operator==(const Key&) const = default;
    friend int operator+(int sum, const Key& key) { return sum + key.number; }
};

}  // namespace lend::test::trials

template <>
struct std::hash<lend::test::trials::Key> {
    std::size_t operator()(const lend::test::trials::Key& key) const noexcept {
        return key.number < 2 ? 0 : 1;  // collisions test equality too
    }
};

namespace lend::test::trials {

/// A `Pool`, or a `KeyedPool` if there is a `total`, with its callers and the rules it must keep.
class PoolTrial {
    using Doing = Server::Doing;
    using Plain = Pool<Thing>;
    using Keyed = KeyedPool<Key, Thing>;

public:
    PoolTrial(PoolOptions options, std::string_view letters, std::ptrdiff_t total = 0)
        : options_(std::move(options)),
          ceiling_(total > 0 ? total : options_.maximum),
          key_ceiling_(options_.maximum),
          history_{options_},
          checks_(letters.find_first_of("cC") != letters.npos),
          summons_(letters.find('O') == letters.npos ||
                   letters.find_first_of("uc") != letters.npos) {
        if (letters.find('w') != letters.npos) {
            options_.observer = [s = server, events = events_](const Event& event) {
                ++(*events)[event.kind];
                s->in_user_code();
            };
        }
        if (total > 0) keyed_ = Keyed::of(total, options_, hooks_of<Keyed::Hooks>(server, letters));
        if (total == 0) plain_ = Plain::of(options_, hooks_of<Plain::Hooks>(server, letters));
        // This calls the pool, so it would hang under the pool's lock.
        server->in_user_code = [this] { check_maximum(pool().stats()); };
    }
    PoolTrial(const PoolTrial&) = delete;
    PoolTrial& operator=(const PoolTrial&) = delete;
    ~PoolTrial() {
        server->in_user_code = [] {};
    }

    [[nodiscard]] const detail::Handle<std::error_code>& pool() const {
        if (keyed_) return *keyed_;
        return *plain_;
    }

    [[nodiscard]] int some_key() const { return keyed_ ? choose(Line::keys) : 0; }

    /// Acquires, holds the lease over a wait, and settles it.
    Task<> borrow(int key, Duration limit, std::stop_token stop) {
        maybe_compute();
        const AcquireOptions asked{.priority = has_priorities ? choose(4) - 1 : 0,
                                   .tenant = has_tenants ? choose(3U) : 0,
                                   .fresh = wants_fresh && one_in(4)};
        std::optional<Lease<Thing>> lease = co_await acquire(key, limit, stop, asked);
        if (lease) co_await hold(std::move(*lease));
    }

    Task<> try_borrow(int key) {
        maybe_compute();
        Line::Place place(line_, key);
        auto lease = keyed_ ? keyed_->try_acquire(key_of(key)) : plain_->try_acquire();
        place.leave(lease.has_value());
        if (!lease) co_return;
        receive(*lease, key, place.ticket, now());
        co_await hold(std::move(*lease));
    }

    void resize(std::ptrdiff_t maximum) {
        ceiling_ = std::max(ceiling_, maximum);
        has_changed_ = true;
        pool().resize(maximum);
    }

    /// Takes all that may change from `next`.
    void reconfigure(PoolOptions next) {
        next.observer = options_.observer;
        next.hooks_at_caller = options_.hooks_at_caller;
        next.reset_unsettled = options_.reset_unsettled;  // a `Use` has read it
        if (plain_) ceiling_ = std::max(ceiling_, next.maximum);
        key_ceiling_ = std::max(key_ceiling_, next.maximum);
        options_ = next;
        history_.push_back(next);
        has_changed_ = true;
        reconfigured_after_ = line_.tickets();
        pool().reconfigure([&next](PoolOptions& options) { options = next; });
    }

    void invalidate(int key) {
        const bool all = !keyed_ || one_in(2);
        for (Server::Life* life : server->alive) {
            if (!all && life->key != key) continue;
            life->unfit_after = std::min(life->unfit_after, line_.tickets());
        }
        all ? pool().invalidate() : keyed_->invalidate(key_of(key));
    }

    void stop() {
        stopped_after_ = std::min(stopped_after_, line_.tickets());
        pool().stop();
    }

    /// Begins the drain, and does not wait for it.
    Task<> serve_waiters() {
        draining_after_ = std::min(draining_after_, line_.tickets());
        (void)co_await pool().drain(Drain::serve_waiters).within(0s);
    }

    void check() {
        const Stats stats = pool().stats();
        check_maximum(stats);
        ceiling_ = std::max(stats.maximum, slots_of(stats));
        expect(stats.waiting <= line_.size(), "only callers wait");
        expect(line_.overtaken() <= line_.size() - stats.waiting, "oldest first");
        expect(stats.lent >= server->count(Doing::lent), "every lease is counted");
        expect(std::min({stats.idle, stats.opening, stats.servicing}) >= 0, "no count is negative");
        const std::ptrdiff_t kept = stats.opened - stats.dropped - stats.idle - stats.lent;
        expect(kept >= 0 && kept <= stats.servicing, "what was opened is here or was dropped");
        if (plain_ && !summons_ && !wants_fresh && options_.reserved == 0 &&
            stats.waiting > stats.opening + stats.servicing) {
            expect(stats.idle == 0, "nobody waits beside an idle resource");
            expect(slots_of(stats) >= stats.maximum || is_held_back(stats, stats.opening),
                   "nobody waits beside a free slot");
        }
        if (rest_.reached()) {
            check_at_rest(stats);
            note_who_waits_alone();
        }
        server->pronounce();
        if (between_steps) between_steps();
    }

    /// Once all callers have ended: takes every slot, drains the pool and audits its totals.
    Task<> conclude() {
        server->fails_one_in = 0;
        server->erratic = false;
        if (std::min(stopped_after_, draining_after_) > line_.tickets()) co_await take_every_slot();
        const auto drained = co_await pool().drain();
        const Stats stats = pool().stats();
        expect(drained.has_value() && slots_of(stats) == 0, "a drained pool holds nothing");
        expect(server->alive.empty(), "every resource is destroyed");
        expect(key_token_.use_count() == 1, "keys that hold nothing are forgotten");
        const auto opened = std::count_if(server->lives.begin(), server->lives.end(),
                                          [](const Server::Life& life) { return life.opened; });
        expect(stats.opened == opened && stats.dropped == opened, "opens and drops add up");
        expect(stats.acquired == served_, "acquires add up");
        const auto counts = [&](std::ptrdiff_t total, std::ptrdiff_t seen) {
            return total >= seen && total <= seen + line_.unwound;
        };
        expect(counts(stats.timeouts, answers_[Errc::timed_out]), "timeouts add up");
        expect(counts(stats.cancelled, answers_[Errc::cancelled]), "cancellations add up");
        expect(counts(stats.rejected, answers_[Errc::overloaded] + answers_[Errc::unavailable]),
               "rejections add up");
        if (!options_.observer) co_return;
        auto& events = *events_;
        using Kind = Event::Kind;
        expect(events[Kind::lent] == served_ && events[Kind::returned] == served_ &&
                   events[Kind::opened] == opened && events[Kind::dropped] == opened &&
                   counts(events[Kind::timed_out], answers_[Errc::timed_out]) &&
                   counts(stats.rejected, events[Kind::rejected]),
               "the observer hears of everything once");
    }

    const std::shared_ptr<Server> server = std::make_shared<Server>();
    Cancellations cancellations;
    std::function<void()> between_steps;
    Simulator* computes_on = nullptr;
    bool wants_fresh = false;  // some callers do
    bool has_priorities = false;
    bool has_tenants = false;
    Duration use_time = 0s;  // of a lease, unless the server is erratic

private:
    void expect(bool holds, const char* rule) const { server->expect(holds, rule); }
    [[nodiscard]] Key key_of(int number) const { return {number, key_token_}; }

    template <class Test>
    [[nodiscard]] bool ever(Test test) const {
        return std::any_of(history_.begin(), history_.end(), test);
    }

    static std::ptrdiff_t slots_of(const Stats& stats) {
        return stats.idle + stats.lent + stats.opening + stats.servicing;
    }

    Task<std::optional<Lease<Thing>>> acquire(int key, Duration limit, std::stop_token stop,
                                              AcquireOptions asked = {}) {
        const bool fresh = asked.fresh;
        const bool asks = fresh || asked.priority != 0 || asked.tenant != 0;
        Line::Place place(line_, key, fresh ? 0 : 1, asked.priority, asked.tenant);
        const std::size_t opens_before = server->lives.size();
        const auto began = now();
        const Key full_key = key_of(key);
        std::optional<Result<Lease<Thing>, PoolError<std::error_code>>> answer;
        try {
            if (asks && keyed_) {
                answer.emplace(
                    co_await keyed_->acquire(full_key, asked).within(limit).cancel_on(stop));
            } else if (asks) {
                answer.emplace(co_await plain_->acquire(asked).within(limit).cancel_on(stop));
            } else if (keyed_) {
                answer.emplace(co_await keyed_->acquire(full_key).within(limit).cancel_on(stop));
            } else {
                answer.emplace(co_await plain_->acquire().within(limit).cancel_on(stop));
            }
        } catch (const std::runtime_error&) {
            answer.reset();  // its open threw
        }
        // The failure of an open goes to the oldest caller, as its resource would.
        place.leave(!answer || *answer || answer->error().kind() == Errc::open_failed);
        const bool is_settled =
            place.ticket > reconfigured_after_;  // it has met one set of options
        if (!answer) co_return std::nullopt;
        if (*answer) {
            receive(**answer, key, place.ticket, began, asked.priority > 0);
            const Server::Life& life = (**answer).resource().life();
            expect(!fresh || (life.uses == 1 && life.number >= opens_before),
                   "a fresh resource's open began after the call");
            co_return std::move(**answer);
        }
        const Errc why = answer->error().kind();
        ++answers_[why];
        expect(why != Errc::open_failed || !options_.retry_opens || !is_settled,
               "a retried open fails nobody");
        expect(why != Errc::timed_out || Duration(now() - began) >= limit ||
                   ever([](const PoolOptions& o) { return o.open_timeout < 1s; }),
               "no timeout is early");
        if (answer->error().message().starts_with("timed out"))
            note_stalls(key, place.ticket, asked.fresh);
        expect(why != Errc::cancelled || stop.stop_requested(), "only a token cancels");
        expect(why != Errc::closed || stopped_after_ <= line_.tickets() ||
                   place.ticket > draining_after_,
               "only stop closes, and a drain for newcomers");
        co_return std::nullopt;
    }

    /// A task may keep the thread for a while, so that no timer fires and no clock is read.
    void maybe_compute() {
        if (computes_on == nullptr || !server->erratic || !one_in(6)) return;
        const Server::Time began = now();
        detail::Disturbance::pass_time(*computes_on, some_time());
        // The pool may have yet to hear of a hook that has just ended.
        for (Server::Life* life : server->alive) {
            if (life->opened_at == began) life->opened_at = now();
            if (life->good_at == began && life->good_by_hook) life->good_at = now();
        }
        rest_.skip();
        alone_.clear();
    }

    [[nodiscard]] std::ptrdiff_t waiting_for(int key) const {
        return std::count_if(line_.pending.begin(), line_.pending.end(),
                             [key](Line::Entry each) { return each.key == key; });
    }

    [[nodiscard]] std::ptrdiff_t unreserved() const {
        if (options_.reserved == 0) return unlimited;
        const std::ptrdiff_t maximum =
            keyed_ ? std::min(options_.maximum, pool().maximum()) : pool().maximum();
        return std::max<std::ptrdiff_t>(maximum - options_.reserved, 1);
    }

    [[nodiscard]] std::ptrdiff_t unurgent(int key, Doing doing) const {
        return std::count_if(server->alive.begin(), server->alive.end(),
                             [&](const Server::Life* life) {
                                 return life->key == key && life->doing == doing &&
                                        (!life->is_urgent || history_.size() > 1);
                             });
    }

    /// No more than the waiters whom the reserve does not hold back.
    [[nodiscard]] std::ptrdiff_t entitled(int key, bool takes_any = false) const {
        std::ptrdiff_t allowance =
            unreserved() - unurgent(key, Doing::lent) - server->count(Doing::tending, key);
        std::ptrdiff_t urgent = 0;
        std::ptrdiff_t others = 0;
        for (const Line::Entry each : line_.pending) {
            if (each.key != key) continue;
            if (takes_any && each.wants == 0) {
                allowance -= each.priority > 0 ? 0 : 1;
            } else {
                ++(each.priority > 0 ? urgent : others);
            }
        }
        return urgent + std::clamp<std::ptrdiff_t>(allowance, 0, others);
    }

    /// Whether callers with no priority may begin no open, since hooks hold all that is not
    /// reserved.
    [[nodiscard]] bool hooks_fill_quota(int key) const {
        const auto is_urgent = [key](Line::Entry each) {
            return each.key == key && each.priority > 0;
        };
        return server->held_by(key) >= unreserved() &&
               server->count(Doing::opening, key) + server->count(Doing::checking, key) > 0 &&
               std::ranges::count_if(line_.pending, is_urgent) <= server->supply(key);
    }

    /// Whether the total is full, and `min_lifetime` keeps all that is idle.
    [[nodiscard]] bool has_young_idle() const {
        const auto is_spare = [this](const Server::Life* life) {
            return life->doing == Doing::nothing &&
                   Duration(now() - life->opened_at) > options_.min_lifetime;
        };
        return options_.min_lifetime > 0s && std::ssize(server->alive) >= pool().maximum() &&
               std::none_of(server->alive.begin(), server->alive.end(), is_spare);
    }

    void note_who_waits_alone() {
        alone_.clear();
        for (const Line::Entry each : line_.pending) {
            if (waiting_for(each.key) == 1 && entitled(each.key) == 1)
                alone_[each.ticket] = line_.tickets();
        }
    }

    /// A caller who timed out alone was waiting for all that was under way, except that no check
    /// can serve one who wants a fresh resource.
    void note_stalls(int key, int ticket, bool fresh) {
        if (!alone_.contains(ticket) || alone_[ticket] != line_.tickets()) return;
        for (Server::Life* life : server->alive) {
            if (fresh && life->doing == Doing::checking) continue;
            if (life->key == key && life->busy_since < now()) life->stalled = true;
        }
    }

    /// The resource must have been fit when its caller `came`.
    void check_age(const Server::Life& life, Server::Time came) const {
        expect(life.uses == 0 || Duration(came - life.opened_at) < options_.max_lifetime,
               "nothing past max_lifetime is lent");
        // A grant that is passed on counts as a use.
        if (came <= life.good_at || line_.unwound > 0) return;
        const Duration idle = came - life.good_at;
        expect(!checks_ || idle < options_.check_after, "what is due a check is checked");
        const bool may_be_kept =
            ever([](const PoolOptions& o) { return o.min_idle > 0 || o.keepalive != forever; });
        expect(may_be_kept || idle < options_.idle_timeout, "nothing past idle_timeout is lent");
    }

    void receive(const Lease<Thing>& lease, int key, int ticket, Server::Time came,
                 bool is_urgent = false) {
        Server::Life& life = lease.resource().life();
        life.is_urgent = is_urgent;
        expect(is_urgent || has_changed_ || unurgent(key, Doing::lent) < unreserved(),
               "the reserve goes only to a priority above 0");
        const bool is_settled = ticket > reconfigured_after_;
        if (is_settled) check_age(life, came);
        ++served_;
        expect(life.key == key, "a caller gets a resource of its key");
        expect(ticket <= life.unfit_after, "nothing refused or retired is lent");
        expect(ticket <= stopped_after_, "a stopped pool lends nothing");
        expect(ticket <= draining_after_, "a draining pool lends nothing to a newcomer");
        expect(lease.reused() == (life.uses > 0), "a lease knows whether it is reused");
        expect(++life.uses <= options_.max_uses || !is_settled, "never above max_uses");
    }

    Task<> hold(Lease<Thing> lease) {
        const bool erratic = server->erratic;
        const int way = erratic ? choose(10) : 9;
        {
            Use use(*server, lease.resource().life(), Doing::lent);
            use.ends_well = options_.reset_unsettled;
            if (erratic) co_await dawdle();
            maybe_compute();
            if (!erratic && use_time > 0s) co_await sleep(use_time);
            if (!erratic && use_time == 0s) co_await yield();
            use.ends_well = way > 1 || (way == 1 && options_.reset_unsettled);
        }
        const bool fails = way == 0 && one_in(2);
        failed_leases_ += fails ? 1 : 0;
        if (fails) lease.fail();
        if (way == 0) lease.discard();
        if (way == 1) lease.close();
        if (way == 2) {
            lease.resource().disown();
            (void)lease.detach();
        }
        lease.give_back();
        // Between a grant and its caller's resumption.
        if (erratic && one_in(4)) cancellations.stop_one();
    }

    Task<> take_every_slot() {
        std::vector<Lease<Thing>> leases;
        std::deque<Use> uses;
        for (int tries = 0; std::ssize(leases) < pool().maximum() && tries < 120; ++tries) {
            const int key = keyed_ ? static_cast<int>(leases.size()) : 0;
            const std::stop_token none;
            auto lease =
                co_await acquire(key, forever, none, {.priority = options_.reserved > 0 ? 1 : 0});
            if (lease) uses.emplace_back(*server, lease->resource().life(), Doing::lent);
            if (lease) leases.push_back(std::move(*lease));
            if (!lease) co_await sleep(50ms);  // a backoff, or a hook that was already under way
        }
        expect(std::ssize(leases) == pool().maximum(), "every slot can be taken again");
        uses.clear();
    }

    void check_maximum(const Stats& stats) const {
        expect(slots_of(stats) <= ceiling_, "never above the maximum");
        expect(std::ssize(server->alive) <= slots_of(stats), "a resource goes before its slot");
        for (int key = 0; keyed_ && key < Line::keys; ++key)
            expect(server->held_by(key) <= key_ceiling_, "never above a key's maximum");
    }

    [[nodiscard]] bool is_held_back(const Stats& stats, std::ptrdiff_t opening) const {
        return opening >= options_.max_opening ||
               stats.open_failures + failed_leases_ >= options_.fail_fast_after ||
               (options_.retry_opens && stats.open_failures > 0);
    }

    void check_at_rest(const Stats& stats) const {
        expect(line_.overtaken() == 0, "oldest first");
        expect(stats.waiting == line_.size(), "an answer wakes its caller");
        expect(stats.lent == server->count(Doing::lent), "every lent resource has a holder");
        expect(stats.opening == server->count(Doing::opening), "opening adds up");
        expect(stats.idle == server->count(Doing::nothing), "idle adds up");
        expect(slots_of(stats) == std::ssize(server->alive), "every slot holds a resource");
        expect(stopped_after_ > line_.tickets() || stats.waiting + stats.idle + stats.opening == 0,
               "stop leaves only leases and hooks");
        expect(stats.idle == 0 || stats.idle + stats.lent <= stats.maximum, "no excess stays idle");
        for (const Server::Life* life : server->alive) {
            expect(life->doing != Doing::nothing ||
                       Duration(now() - life->opened_at) <= options_.max_lifetime,
                   "nothing stays idle past max_lifetime");
        }
        for (int key = 0; key < (keyed_ ? Line::keys : 1); ++key) {
            const auto opening = server->count(Doing::opening, key);
            const auto idle = server->count(Doing::nothing, key);
            expect(ever([&](const PoolOptions& o) { return opening <= o.max_opening; }),
                   "never above max_opening");
            expect(idle <= options_.max_idle, "never above max_idle");
            if (entitled(key) <= server->supply(key)) continue;
            expect(idle == 0 || entitled(key, true) <= server->supply(key),
                   "nobody waits beside an idle resource");
            // A key that has been promised the room of a closing resource waits for that.
            const bool no_room =
                keyed_ && (server->held_by(key) >= options_.maximum || has_young_idle());
            // So does a caller who wants a fresh one.
            const bool awaits_close =
                (keyed_ || wants_fresh) && server->closes && server->count(Doing::tending) > 0;
            expect(no_room || awaits_close || hooks_fill_quota(key) ||
                       is_held_back(stats, opening) ||
                       (slots_of(stats) >= stats.maximum && stats.idle == 0),
                   "nobody waits beside a free slot");
        }
    }

    using Events = std::map<Event::Kind, std::ptrdiff_t>;

    PoolOptions options_;
    std::ptrdiff_t ceiling_;      // the maximum, or what a shrinking resize has left above it
    std::ptrdiff_t key_ceiling_;  // the largest maximum that a key has had
    std::vector<PoolOptions> history_;
    int reconfigured_after_ = 0;  // a ticket
    bool has_changed_ = false;
    bool checks_;
    bool summons_;  // a caller may have to wake up to run a plain hook
    std::shared_ptr<Events> events_ = std::make_shared<Events>();
    std::shared_ptr<int> key_token_ = std::make_shared<int>();
    std::optional<Plain> plain_;
    std::optional<Keyed> keyed_;
    Line line_;
    Rest rest_;
    std::map<int, int> alone_;  // at the last rest: a key's only waiter, and the newest ticket
    std::map<Errc, std::ptrdiff_t> answers_;
    std::ptrdiff_t served_ = 0;
    std::ptrdiff_t failed_leases_ = 0;
    int draining_after_ = std::numeric_limits<int>::max();  // a ticket
    int stopped_after_ = std::numeric_limits<int>::max();   // a ticket
};

}  // namespace lend::test::trials
