#pragma once

#include <lend/balancer/core/dispatcher.hpp>
#include <lend/balancer/core/search.hpp>
#include <lend/scheduler/home/home.hpp>
#include <vector>

namespace lend::detail::balance {

/// Does a chore for a member, with no lock held. chores.hpp has it.
void begin_chore(std::shared_ptr<Member> member, Reviews::Chore chore) noexcept;

/// What the copies of a `Balancer` share: the lock, the timer, and an entry for each thing that can
/// happen. A pool's lock is taken before this one, and never under it. No hold ends under it
/// either, since the last one stops a pool.
class Router final : public JobOwner, public std::enable_shared_from_this<Router>, Pinned {
public:
    /// Where a caller is, once the lock has been released.
    enum class Fate : unsigned char { sent, asleep, done };

    void start() { home_.start(shared_from_this(), nullptr); }

    [[nodiscard]] Duration acquire_timeout() const noexcept {
        return acquire_timeout_.load(std::memory_order_relaxed);
    }

    // Members.

    /// It has no room until its pool has been heard from. False if its name is taken.
    [[nodiscard]] bool add(const std::shared_ptr<Member>& hold) {
        Change change(*this);
        if (all_.roster.find(hold->name) != nullptr) return false;
        all_.roster.add(hold, all_.now());
        all_.reviews.welcome(*hold, all_.referee.has_had_callers(), all_.now());
        all_.roster.refile(*hold, all_.now());
        all_.visits.note_move(*hold, change.wakes);
        return true;
    }

    /// Gives its hold, or null if there is no such member. With no `name`, any member will do.
    [[nodiscard]] std::shared_ptr<Member> remove(std::optional<std::string_view> name) noexcept {
        Change change(*this);
        Roster& roster = all_.roster;
        Member* const member = roster.empty() ? nullptr
                               : name         ? roster.find(*name)
                                              : &roster.members().front();
        if (member == nullptr) return nullptr;
        if (is_last_open(*member)) all_.hand_over_lobby(*member, change.wakes);
        all_.referee.forget(*member);
        all_.reviews.forget(*member);
        if (all_.visits.last_to_answer == member) all_.visits.last_to_answer = nullptr;
        std::shared_ptr<Member> hold = roster.remove(*member);
        acquire_timeout_.store(roster.acquire_timeout(), std::memory_order_relaxed);
        all_.note_change(*member, change.wakes);
        return hold;
    }

    /// Calls `read` with all that it has, under the lock.
    template <std::invocable<Dispatcher&> Read>
    void read(Read read) {
        const Change change(*this);
        read(all_);
    }

    /// Under the pool's lock.
    [[nodiscard, gnu::always_inline]] Watcher::Answer hear_from(Member& member, const Group& group,
                                                                Slot* ended,
                                                                Wakes& wakes) noexcept {
        const Guard guard(lock);
        const Vitals old = member.vitals;
        Vitals& vitals = member.vitals = Vitals::of(group);
        vitals.take_room(member.on_their_way());
        if (ended == nullptr || vitals.proofs != old.proofs)
            note_update(member, group, old.proofs, old.is_closed, wakes);
        if (ended != nullptr && ended->stamp.watcher == &member) note_end(member, *ended);
        all_.note_change(member, wakes);
        if (vitals.ended_leases != old.ended_leases) member.has_moved = true;
        if (vitals.callers > 0 && member.has_moved) all_.share_queue(member, wakes);
        if (ended == nullptr || !all_.lobby.empty() || all_.reviews.next() < timer_) set_timer();
        if (member.hold == nullptr && member.out == 0) return Watcher::Answer::has_finished;
        return vitals.is_closed && member.on_their_way() > 0 ? Watcher::Answer::sends_callers
                                                             : Watcher::Answer::goes_on;
    }

    /// The lobby is spread evenly over the members in use.
    [[nodiscard]] std::ptrdiff_t share_of_lobby(const Member& member) noexcept {
        const Guard guard(lock);
        if (all_.lobby.empty() || all_.roster.is_passed_over(member)) return 0;
        const std::ptrdiff_t members = member.rotation->members().size();
        return (all_.lobby.size() + members - 1 - static_cast<std::ptrdiff_t>(member.turn.seat)) /
               members;
    }

    void note_probe(Member& member) noexcept {
        Change change(*this);
        if (member.rotation == nullptr || member.trouble == Member::Trouble::none) return;
        all_.reviews.note_proof(member, all_.now());
        all_.referee.put_on_trial(member);
        all_.note_change(member, change.wakes);
    }

    void note_test(Member& member, std::optional<Member::Verdict> verdict,
                   SharedText finding) noexcept {
        Change change(*this);
        all_.reviews.note_test(member, verdict, std::move(finding), all_.now());
        all_.note_change(member, change.wakes);
    }

    // Callers. Each of these is for the caller's own thread, unless it says otherwise.

    /// Null unless the caller needs neither a wait nor a `Seeker`.
    [[nodiscard, gnu::always_inline]] Slot* try_lend(const AcquireOptions& asked,
                                                     Place place) noexcept {
        Loop* const loop = current_loop();
        const Guard guard(lock);
        if (!all_.lobby.empty() || (home_loop_ == nullptr && loop != nullptr && !loop->is_guest) ||
            all_.clock.read(loop) >= earlier(all_.reviews.next(), all_.visits.next_look()))
            return nullptr;
        Slot* const slot = all_.try_lend(asked, place, loop);
        if (all_.reviews.next() < timer_) set_timer();
        return slot;
    }

    [[nodiscard]] Fate arrive(Seeker& seeker) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        Loop* const loop = current_loop();
        find_home(loop);
        all_.clock.read(loop);
        all_.arrive(seeker, wakes);
        const Fate fate = fate_of(seeker);
        if (all_.now() >= next_chore()) static_cast<void>(home_.call(all_.now(), true, false));
        if (fate != Fate::sent || all_.reviews.next() < timer_) set_timer();
        return fate;
    }

    /// `text` is that of a refusal. One who has nowhere left to go is done too.
    [[nodiscard]] Fate depart(Seeker& seeker, Departure why, SharedText text,
                              bool gives_up) noexcept {
        std::shared_ptr<Member> left;
        Change change(*this);
        all_.unsend(seeker, true);
        Member& member = *seeker.member;
        if (why == Departure::refused)
            all_.reviews.note_refusal(member, std::move(text), all_.now());
        all_.visits.refile(member, all_.now(), change.wakes);
        if (why == Departure::refused && member.rotation != nullptr)
            member.rotation->send_back(member);
        bool goes_on = !seeker.is_refused() && !gives_up;
        if (goes_on) {
            left = std::move(seeker.member);
            seeker.stays_if_full = seeker.was_admitted = false;
            goes_on = all_.go_on(seeker, member, why, change.wakes);
        }
        all_.dispatch(change.wakes);
        return goes_on ? fate_of(seeker) : Fate::done;
    }

    /// Before any plain hook, so that one that hangs shows too.
    void begin_visit(Seeker& seeker) noexcept {
        const Change change(*this);
        all_.begin_visit(seeker);
    }

    struct News {
        bool is_woken;
        bool must_leave;
        Fate fate;
        Seeker::Stall stall{};
    };

    /// For a caller whose visitor is asleep in its pool.
    [[nodiscard]] News take_news_or_sleep(Seeker& seeker) noexcept {
        const Change change(*this);
        if (seeker.is_refused()) return {false, false, Fate::done};
        all_.visits.note_asleep(seeker);
        const bool is_woken = std::exchange(seeker.has_news, false);
        if (is_woken || seeker.must_leave)
            return {is_woken, seeker.must_leave, Fate::sent, std::exchange(seeker.stall, {})};
        seeker.fall_asleep();
        return {false, false, Fate::asleep};
    }

    /// Any thread.
    void visitor_woken(Seeker& seeker) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        seeker.has_news = true;
        wakes.notify(seeker);
    }

    /// For a visitor that has its outcome. The wake that brings that is on its way, if not here.
    void await_news(Seeker& seeker) noexcept {
        for (;; std::this_thread::yield()) {
            const Guard guard(lock);
            if (std::exchange(seeker.has_news, false)) return;
        }
    }

    void visit_served(Seeker& seeker) noexcept {
        const Change change(*this);
        all_.visit_served(seeker);
    }

    /// For one who was sent, and wants no lease any more.
    void withdraw(Seeker& seeker, bool arrived) noexcept {
        Change change(*this);
        all_.visits.note_given_up(seeker, all_.now());
        all_.unsend(seeker, arrived);
        all_.note_change(*seeker.member, change.wakes);
    }

    /// Any thread.
    void interrupt(Seeker& seeker, Errc why) noexcept {
        Change change(*this);
        if (seeker.is_refused()) return;
        all_.refuse(seeker, why, change.wakes);
        all_.dispatch(change.wakes);
    }

    /// Does all that is due. Besides the timer, a thread that has long been blocked calls it.
    void tend(JobRunner* runner) noexcept {
        for (;;) {
            std::shared_ptr<Member> member;
            Reviews::Chore chore = Reviews::Chore::none;
            {
                Wakes wakes;
                const Guard guard(lock);
                all_.clock.read_exactly(current_loop());
                if (Member* const due = all_.reviews.take_due(all_.now())) {
                    member = due->hold;
                    chore = all_.reviews.review(*due, all_.now());
                    all_.note_change(*due, wakes);
                } else if (all_.lobby.has_stalled(all_.now())) {
                    member = all_.roster.in_use().any().hold;
                    chore = Reviews::Chore::report_stall;
                } else {
                    all_.visits.look_at_those_due(all_.now(), wakes);
                    all_.dispatch(wakes);
                    return set_timer(runner);
                }
            }
            if (chore != Reviews::Chore::none) begin_chore(std::move(member), chore);
        }
    }

    Lock lock;

private:
    /// Holds the lock, with the clock read, and sets the timer when it ends.
    class Change : Pinned {
    public:
        explicit Change(Router& router) noexcept : router_(router), guard_(router.lock) {
            router.all_.clock.read_exactly(current_loop());
        }
        ~Change() { router_.set_timer(); }

        Wakes wakes;

    private:
        Router& router_;
        Guard guard_;
    };

    [[nodiscard]] static Fate fate_of(Seeker& seeker) noexcept {
        if (seeker.is_refused()) return Fate::done;
        if (seeker.where != Caller::Where::queued) return Fate::sent;
        seeker.fall_asleep();
        return Fate::asleep;
    }

    [[nodiscard]] bool is_last_open(const Member& member) const noexcept {
        if (all_.lobby.empty() || member.rotation == nullptr) return false;
        for (const Member& other : all_.roster.members()) {
            if (&other != &member && !other.vitals.is_closed) return false;
        }
        return true;
    }

    /// The pool has made an update, in which anything may have changed.
    [[gnu::noinline]] void note_update(Member& member, const Group& group,
                                       std::ptrdiff_t old_proofs, bool was_closed,
                                       Wakes& wakes) noexcept {
        if (member.rotation == nullptr) return;
        // A member's home spares the balancer a thread of its own.
        find_home(const_cast<Loop*>(group.state.home()));
        all_.clock.read(current_loop());
        all_.roster.note_options(member, group.state.options);
        acquire_timeout_.store(all_.roster.acquire_timeout(), std::memory_order_relaxed);
        if (member.vitals.proofs != old_proofs) {
            member.usual_open = group.totals.mean_open();
            all_.reviews.note_proof(member, all_.now());
            all_.visits.last_to_answer = &member;
        }
        if (member.vitals.is_closed && !was_closed && !group.state.stopped && is_last_open(member))
            all_.hand_over_lobby(member, wakes);
    }

    [[gnu::always_inline]] void note_end(Member& member, Slot& slot) noexcept {
        Stamp& stamp = slot.stamp;
        stamp.watcher = nullptr;
        const bool needs_time = stamp.began != never || stamp.ending == Stamp::Ending::failed;
        if (needs_time) {
            all_.clock.read_exactly(current_loop());
        } else if (!all_.lobby.empty()) {
            all_.clock.read(current_loop());
        }
        --member.out;
        const Duration lease = between(slot.lease.began, slot.idle_since);
        all_.lobby.note_ended(stamp.holder, lease, all_.now());
        if (member.rotation == nullptr) return;
        all_.referee.note_end(member, stamp, lease, all_.now());
        if (stamp.began != never)
            all_.reviews.note_turn(member, all_.referee.usual_pace(), all_.now());
        if (stamp.ending == Stamp::Ending::well) all_.visits.last_to_answer = &member;
    }

    /// Takes `loop` for its timer, unless it has a home that runs. One context that has stopped
    /// must not keep all members from failing over.
    void find_home(Loop* loop) noexcept {
        if (home_loop_ != nullptr && home_loop_->has_stopped_host()) home_.move_out();
        if (home_loop_ == nullptr && loop != nullptr && !loop->has_stopped_host())
            home_.try_pick(loop);
    }

    /// When something is due that no caller is waiting for.
    [[nodiscard]] TimePoint next_chore() const noexcept {
        return earlier(all_.reviews.next(), all_.lobby.stall_due());
    }

    /// Chores alone get a timer only at a home that is not hosted, since that would keep its host
    /// running, or start a thread. Otherwise the next caller asks for them.
    [[gnu::noinline]] void set_timer(JobRunner* runner = nullptr) noexcept {
        const bool is_hosted = home_loop_ != nullptr && home_loop_->is_hosted;
        const TimePoint needed = all_.next_change();
        const TimePoint due =
            home_loop_ != nullptr && !is_hosted ? earlier(needed, next_chore()) : needed;
        timer_ = earlier(needed, next_chore());
        if (runner != nullptr && !runner->is_leaving() && &runner->loop() == home_loop_) {
            home_.timer_is_set(due);
            runner->set_timer(all_.clock.at_home(due));
        } else if (due != never || is_hosted) {
            static_cast<void>(home_.call(due, false, needed != never));
        }
    }

    void take_turn(JobRunner& runner) noexcept override { tend(&runner); }

    void home_is_leaving(JobRunner& runner, Ending why) noexcept override {
        const Guard guard(lock);
        if (&runner.loop() != home_loop_) return;  // it has moved out meanwhile
        home_.has_left();
        if (why == Ending::stops_pools) all_.clock.follow(nullptr);
        set_timer();
    }

    void moved_to(Loop* loop) noexcept override {
        home_loop_ = loop;
        timer_ = never;
        if (loop != nullptr) all_.clock.follow(loop);
    }

    Dispatcher all_;
    Home home_{*this};
    const Loop* home_loop_ = nullptr;
    TimePoint timer_ = never;  // the earliest that `set_timer` has seen to
    std::atomic<Duration> acquire_timeout_{forever};
};

}  // namespace lend::detail::balance
