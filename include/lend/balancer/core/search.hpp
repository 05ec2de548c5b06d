#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <lend/balancer/core/member.hpp>
#include <lend/balancer/options.hpp>
#include <lend/base/support/random.hpp>
#include <lend/pool/pool.hpp>
#include <memory>
#include <vector>

namespace lend::detail {

template <class Resource, class Failure>
struct BalancedMember {
    BalancedMember(Pool<Resource, Failure> its_pool, std::string its_name,
                   MemberOptions its_options)
        : pool(std::move(its_pool)), name(std::move(its_name)), options(its_options) {}

    [[nodiscard]] bool is_set_aside() const noexcept {
        const Guard guard(lock);
        return health.is_set_aside();
    }

    const Pool<Resource, Failure> pool;
    const std::string name;
    const MemberOptions options;
    mutable Lock lock;  // guards the rest
    UseTime use_time;
    MemberHealth health;
};

/// What the copies of a `Balancer` share. A change replaces the list, so a caller needs no lock to
/// go through it.
template <class Resource, class Failure>
struct BalancedMembers {
    using Member = BalancedMember<Resource, Failure>;
    using List = std::vector<std::shared_ptr<Member>>;

    [[nodiscard]] std::shared_ptr<const List> current() const noexcept {
        const Guard guard(lock);
        return list;
    }

    /// A balancer has no home of its own, so it uses that of its first member.
    [[nodiscard]] friend bool launch_at_home_of(const std::shared_ptr<BalancedMembers>& members,
                                                Root& root, HomeVisit visit) {
        const auto all = members->current();
        return !all->empty() && state_of(all->front()->pool)->slow.launch_at_home(root, visit);
    }

    mutable Lock lock;  // guards the pointer
    std::shared_ptr<const List> list = std::make_shared<const List>();
    std::atomic<std::uint64_t> searches{entropy()};  // seeds each one's draws
};

/// One caller's way through a balancer's members. It says which to try next, and hears how that
/// went. It does not wait itself, so that a task and a plain thread can both follow it.
template <class Resource, class Failure>
class BalancedSearch {
    using Members = BalancedMembers<Resource, Failure>;
    using Member = typename Members::Member;
    using Error = PoolError<Failure>;

public:
    using Value = Result<Lease<Resource>, Error>;

    /// The pool whose state is `avoided` is tried last.
    BalancedSearch(std::shared_ptr<Members> members, const State* avoided) noexcept
        : members_(std::move(members)),
          avoided_(avoided),
          random_(members_->searches.fetch_add(1, std::memory_order_relaxed)) {}

    /// Picks the member to try. False if none is left.
    [[nodiscard]] bool pick(Duration time_left) {
        const auto list = members_->current();
        const TimePoint now = lend::now();
        const bool is_first = began_ == never;
        if (is_first) began_ = now;
        if (is_first && avoided_ == nullptr && pick_probe(*list, now)) return true;
        is_probe_ = false;

        // The best standing, and two of the members that have it, drawn at random.
        std::optional<Standing> best;
        std::array<const std::shared_ptr<Member>*, 2> drawn{};
        std::uint64_t equals = 0;
        std::ptrdiff_t candidates = 0;
        for (const std::shared_ptr<Member>& member : *list) {
            const std::optional<Standing> standing = standing_of(member);
            if (!standing) continue;
            ++candidates;
            if (best && *standing > *best) continue;
            equals = standing == best ? equals + 1 : 1;
            best = standing;
            // Each takes a place at random, so neither place favours the earlier members.
            const std::uint64_t place = random_.next() % equals;
            if (equals == 2) drawn[1] = drawn[0];
            if (place < 2) drawn[place] = &member;
        }
        if (!best) return false;
        if (const auto ready = ready_after_stall()) {
            choose(ready, now, nullptr);
        } else {
            choose(*drawn[0], now, equals > 1 ? *drawn[1] : nullptr);
        }
        // The pool's `acquire_timeout` counts from the start of the search.
        const Duration own_limit = pool().acquire().default_limit();
        limit_ = visits_.empty() ? own_limit : left(now, after(began_, own_limit));
        patience_ = candidates > 1
                        ? patience_for(best->stalls, std::min(time_left, limit_), candidates)
                        : forever;
        return true;
    }

    [[nodiscard]] const Pool<Resource, Failure>& pool() const noexcept { return member_->pool; }
    /// For this try. That of a probe is zero: it starts an open, and takes only what is ready.
    [[nodiscard]] Duration limit() const noexcept { return limit_; }
    /// How often to `look_for_stall` while waiting. It is `forever` with nowhere else to go.
    [[nodiscard]] Duration patience() const noexcept { return patience_; }

    /// True if the pool has lent nothing since the last look, and was not full then or now.
    [[nodiscard]] bool look_for_stall() noexcept try {
        const Stats before = std::exchange(seen_, pool().stats());
        const bool is_slow = seen_.opening + seen_.servicing > 0 || seen_.lent == 0 ||
                             seen_.open_failures > before.open_failures;
        return seen_.acquired == before.acquired && is_slow && before.lent < before.maximum;
    } catch (const std::bad_alloc&) {
        return false;
    }

    /// The caller has given the pool up, as `look_for_stall` told it to. One who had little time
    /// for it is no reason by itself to set it aside.
    void stalled() {
        const TimePoint now = lend::now();
        Duration span;
        {
            const Guard guard(member_->lock);
            span = member_->health.note_stall(seen_, now - patience_.to_chrono(), now);
        }
        const char* const what = seen_.opening > 0     ? "an open"
                                 : seen_.servicing > 0 ? "a hook"
                                                       : "a retried open";
        const std::string reason = std::string(what) + " has stalled for " + text_of(span);
        if (span >= usual_patience()) set_aside(reason);
        ++visit().stalls;
        if (first_trouble_.empty()) first_trouble_ = named(reason);
    }

    /// The pool's open has thrown.
    void threw() {
        set_aside("could not open a resource: " + text_of(std::current_exception()));
        if (is_probe_) return;
        visit().has_failed = true;
        if (!exception_) exception_ = std::current_exception();
    }

    void succeeded() noexcept {
        if (!was_set_aside_) return;
        const TimePoint now = lend::now();
        const Guard guard(member_->lock);
        member_->health.bring_back(now);
    }

    /// Gives the caller's answer, or null if it goes on to another pool.
    [[nodiscard]] std::optional<Error> refused(const Error& cause) {
        const Errc kind = cause.kind();
        if (kind == Errc::cancelled) return cause;
        const bool is_out_of_time = kind == Errc::timed_out && !is_failed_open(cause);
        if (!is_out_of_time && kind != Errc::overloaded) set_aside(cause.message());
        if (is_probe_) return std::nullopt;
        if (is_out_of_time) return visits_.empty() ? named(cause) : timeout();

        visit().has_failed = true;
        if (kind == Errc::overloaded)
            busy_tier_ =
                std::min(busy_tier_.value_or(member_->options.tier), member_->options.tier);
        if (!error_ || error_->kind() == Errc::closed || kind == Errc::overloaded)
            error_ = named(cause);
        if (first_trouble_.empty()) first_trouble_ = error_->message();
        return std::nullopt;
    }

    /// The answer once no member is left. Throws what an open threw, if that is all that happened.
    [[nodiscard]] Error failure() const {
        if (!error_ && exception_) std::rethrow_exception(exception_);
        return error_ ? *error_ : error(Errc::unavailable, "unavailable: the balancer has no pool");
    }

    /// The answer when the caller's own limit has passed.
    [[nodiscard]] Error timeout() const {
        std::string text = "timed out";
        if (member_) text += " waiting for pool \"" + escaped(member_->name) + '"';
        return error(Errc::timed_out, first_trouble_.empty() ? text : text + "; " + first_trouble_);
    }

private:
    /// The lower is tried first.
    struct Standing {
        int stalls;  // in this search
        bool is_set_aside;
        bool is_avoided;
        int tier;

        friend std::strong_ordering operator<=>(const Standing&, const Standing&) = default;
    };

    struct Visit {
        std::shared_ptr<Member> member;
        int stalls = 0;
        bool has_failed = false;
    };

    /// Null for a member that this caller will not try.
    [[nodiscard]] std::optional<Standing> standing_of(const std::shared_ptr<Member>& member) const {
        const auto visit = std::find_if(visits_.begin(), visits_.end(),
                                        [&](const Visit& each) { return each.member == member; });
        const bool is_known = visit != visits_.end();
        const Standing standing{is_known ? visit->stalls : 0, member->is_set_aside(),
                                state_of(member->pool) == avoided_, member->options.tier};
        // A pool that is only busy is not down, so its caller has no business with a worse one.
        const bool is_worse = busy_tier_ && (standing.tier > *busy_tier_ || standing.is_set_aside ||
                                             standing.stalls > 0);
        return is_worse || (is_known && visit->has_failed) ? std::nullopt : std::optional(standing);
    }

    /// A member that this caller has left, and whose open has ended since. Null if there is none.
    [[nodiscard]] std::shared_ptr<Member> ready_after_stall() const noexcept {
        for (const Visit& each : visits_) {
            if (!each.has_failed && each.member->pool.idle_count() > 0) return each.member;
        }
        return nullptr;
    }

    [[nodiscard]] Visit& visit() {
        const auto found = std::find_if(visits_.begin(), visits_.end(),
                                        [&](const Visit& each) { return each.member == member_; });
        return found != visits_.end() ? *found : visits_.emplace_back(Visit{member_});
    }

    /// Reviews the members that are set aside and would be used if they were not.
    [[nodiscard]] bool pick_probe(const typename Members::List& list, TimePoint now) {
        std::optional<int> tier_in_use;
        for (const auto& member : list) {
            if (!member->is_set_aside())
                tier_in_use =
                    std::min(tier_in_use.value_or(member->options.tier), member->options.tier);
        }
        for (const auto& member : list) {
            if (member->options.tier > tier_in_use.value_or(member->options.tier)) continue;
            if (const Guard guard(member->lock); !member->health.claim_review(now)) continue;
            Stats stats = member->pool.stats();
            if (const Guard guard(member->lock); !member->health.review(stats, now, random_.next()))
                continue;
            member_ = member;
            seen_ = std::move(stats);
            limit_ = {};
            patience_ = forever;
            return is_probe_ = was_set_aside_ = true;
        }
        return false;
    }

    /// Takes the cheaper: leases and waiters, times recent use time, over weight.
    void choose(const std::shared_ptr<Member>& one, TimePoint now,
                const std::shared_ptr<Member>& other) {
        member_ = one;
        seen_ = one->pool.stats();
        if (other) {
            Stats others = other->pool.stats();
            const auto use_of = [now](Member& member, const Stats& stats) {
                const Guard guard(member.lock);
                return member.use_time.update(stats, now);
            };
            const auto load_of = [](const Member& member, const Stats& stats) {
                return static_cast<double>(stats.lent + stats.waiting + 1) / member.options.weight;
            };
            const auto use = use_of(*one, seen_);
            const auto other_use = use_of(*other, others);
            const double slowness = use && other_use ? *use / *other_use : 1;
            if (load_of(*other, others) < load_of(*one, seen_) * slowness) {
                member_ = other;
                seen_ = std::move(others);
            }
        }
        was_set_aside_ = member_->is_set_aside();
    }

    /// Long enough for the pool's usual open.
    [[nodiscard]] Duration usual_patience() const noexcept {
        const Histogram& opens = seen_.open_time;
        const auto usual =
            opens.sum / static_cast<double>(std::max<std::ptrdiff_t>(opens.count, 1));
        return std::max<Duration>(3 * usual, std::chrono::milliseconds(250));
    }

    /// Longer with each stall, but short enough to leave time for the others.
    [[nodiscard]] Duration patience_for(int stalls, Duration time_left,
                                        std::ptrdiff_t candidates) const noexcept {
        const Duration wanted = usual_patience().to_chrono() * std::exp2(stalls);
        if (time_left == forever) return wanted;
        const Duration share = time_left.to_chrono() / std::min<std::ptrdiff_t>(candidates, 4);
        return std::min(wanted, std::max<Duration>(share, std::chrono::milliseconds(5)));
    }

    void set_aside(std::string reason) {
        const Stats stats = pool().stats();
        const TimePoint now = lend::now();
        const Guard guard(member_->lock);
        member_->health.set_aside(std::move(reason), stats, now, random_.next());
    }

    [[nodiscard]] std::string named(const std::string& text) const {
        return "pool \"" + escaped(member_->name) + "\": " + text;
    }

    [[nodiscard]] Error named(const Error& cause) const {
        const auto kept = std::make_shared<Error>(cause);
        Fault fault{.text = named(cause.message()),
                    .code = cause.code(),
                    .failure = {kept, kept->failure()}};
        return {cause.kind(), std::make_shared<Fault>(std::move(fault))};
    }

    [[nodiscard]] static Error error(Errc kind, std::string text) {
        return {kind, std::make_shared<Fault>(Fault{.text = std::move(text)})};
    }

    std::shared_ptr<Members> members_;
    const State* avoided_;
    Random random_;
    std::vector<Visit> visits_;     // to the members that have failed it or stalled
    std::optional<int> busy_tier_;  // the lowest in which a pool has answered `overloaded`
    TimePoint began_ = never;
    std::optional<Error> error_;
    std::exception_ptr exception_;
    std::string first_trouble_;

    // The try that is under way.
    std::shared_ptr<Member> member_;
    Stats seen_;
    Duration limit_ = forever;
    Duration patience_ = forever;
    bool is_probe_ = false;
    bool was_set_aside_ = false;
};

}  // namespace lend::detail
