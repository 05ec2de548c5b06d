# shellcheck shell=bash
# bug NAME HEADER RIGHT WRONG: RIGHT is text that occurs exactly once in include/lend/HEADER.

bug 'a pool forgets to wake a caller for its plain hook' pool/manager/admission.hpp \
    'inventory_.effects->wakes.notify(caller);' ''
bug 'a slot is leaked when its caller is unwound after the grant' pool/core/acquire.hpp \
    'end_lease(slot, DropReason::none);' \
    ''
bug 'try_acquire jumps the queue of a pool' pool/core/state.hpp \
    '!group.queue.can_take(Bare || is_urgent ? 1 : group.limits.lend_from)' 'group.idle.size() < group.limits.lend_from'
bug 'a give-back goes to the youngest caller' pool/core/give_back.hpp \
    'Caller& oldest = group.queue.pop_oldest();' \
    'Caller& oldest = *group.queue.at(group.queue.waiting() - 1); group.queue.remove(oldest);'
bug 'a slot is freed before its resource is closed' pool/manager/updater.hpp \
    'hooks_.dispose(*dropped, now);' \
    'for (const Stage s : {Stage::closing, Stage::gone}) state.count(*dropped->group, s, s == Stage::gone ? 1 : -1);
        hooks_.dispose(*dropped, now);
        for (const Stage s : {Stage::closing, Stage::gone}) state.count(*dropped->group, s, s == Stage::gone ? -1 : 1);'
bug 'a hook runs under the lock' pool/core/give_back.hpp \
    'is_reset = state.hooks.reset.passes(slot);' \
    'is_reset = (Guard(state.lock), state.hooks.reset.passes(slot));'
bug 'a key opens one resource above its maximum' pool/keyed/shared_total.hpp \
    'std::min(state_.options.maximum, state_.maximum)' 'std::min(state_.options.maximum + 1, state_.maximum)'
bug 'a growing resize wakes nobody' pool/manager/outcomes.hpp \
    'capacity_.resized(maximum - std::exchange(state_.maximum, maximum));' \
    'return capacity_.resized(maximum - std::exchange(state_.maximum, maximum));'
bug 'the fast path takes back an invalidated resource' pool/core/give_back.hpp \
    'slot.generation != group.limits.generation' \
    'group.generation != group.limits.generation'
bug 'room reserved for a key is never released' pool/keyed/shared_total.hpp \
    'room_.release(group.room.size() - kept);' \
    ''
bug 'a failed open answers the youngest caller' pool/manager/admission.hpp \
    'refuse(*first, why, fault);' \
    'refuse(*group.queue.at(group.queue.waiting() - 1), why, fault);'
bug 'a stalled open covers the next caller' pool/manager/caller_steps.hpp \
    'while (!opens->empty() &&' 'while (false &&'
bug 'a stalled check covers the next caller' pool/manager/caller_steps.hpp \
    'if (had_check) outcomes_.check_stalled(group);' ''
bug "a pool with limits goes by its loop's last reading of the clock" pool/core/state.hpp \
    'if (Bare || loop == untimed_home_) return' 'if (home_ != nullptr && loop != nullptr) return'
bug 'an open that its home cuts short never starts again' pool/manager/outcomes.hpp \
    'inventory_.add_job(slot, nullptr)' 'void()'
bug "a pool's timer is not set at its next home" pool/manager/updater.hpp \
    'home_.call(inventory.timers.next(),' \
    'home_.call(here != nullptr ? never : inventory.timers.next(),'
bug 'a caller who comes after invalidate gets an older open' pool/manager/outcomes.hpp \
    'group.invalidated_after = state_.last_sequence;' 'group.invalidated_after = Slot::lost;'
bug 'a draining pool lends to a newcomer' pool/manager/planner.hpp \
    'const bool is_unwanted = state_.is_draining &&' 'const bool is_unwanted = false &&'
bug 'a caller who wants a fresh resource gets an older open' pool/core/group.hpp \
    'first_fresh->ticket() < began' 'began > 0'
bug 'no idle resource makes room for a fresh one' pool/manager/planner.hpp \
    'while (group.idle.size() > group.idle_to_check &&' 'while (false &&'
bug 'new options do not reach the idle resources' pool/manager/reconfigure.hpp \
    'if (has_new_lifetime) pool.outcomes.draw_lifetime(slot);' ''
bug 'a key waits for ever beside a resource that has reached min_lifetime' pool/keyed/shared_total.hpp \
    'state_.remind(group, group.all_young_until);' ''
bug 'the fast path lends the reserve' pool/core/state.hpp 'Bare || is_urgent ? 1 : group.limits.lend_from' '1'
bug 'a lower priority goes first' pool/core/order.hpp \
    '{-std::int64_t{caller.priority()},' '{std::int64_t{caller.priority()},'
bug 'what a tenant holds does not count' pool/core/order.hpp 'is_owed ? -1 : tenant.held' '0'
bug 'the fast path hands a resource past a ranked caller' pool/manager/planner.hpp \
    'if (!group.counts_leases()) limits.generation = limits.counted_generation;' \
    'if (!state_.stopped) limits.generation = group.generation;'
bug 'a key is as old as a waiter whom it starves' pool/keyed/shared_total.hpp \
    'std::max(group.order.oldest().ticket(), group.newest_served)' 'group.order.oldest().ticket()'
bug "a tenant's next caller takes the turn of its fresh one" pool/manager/outcomes.hpp \
    'group.order.note_turn(caller);' ''
bug 'min_idle fights max_idle' pool/manager/outcomes.hpp \
    'group.spare_limits.restrain(options_, now());' ''
bug 'min_idle fights idle_timeout' pool/core/timing.hpp \
    'later(surplus_since, idle_since)' 'idle_since'

bug 'a balancer forgets a lease that ends' balancer/core/dispatcher.hpp \
    $'now(), wakes);\n        if (!lobby.empty()) dispatch(wakes);' 'now(), wakes);'
bug 'a member is sent callers beyond its room' balancer/core/rotation.hpp \
    'if (!has_room || !member.turn.has_room)' 'if (!member.turn.has_room)'
bug 'no member is blamed for its failures' balancer/core/failures.hpp \
    'return is_suspect_ && others_work ?' 'return false ?'
bug 'a silent member is fed for ever' balancer/core/referee.hpp 'return member.unanswered >= 2 &&' 'return false &&'
bug 'one long lease makes a member silent' balancer/core/referee.hpp \
    '> member.pace.patience(usual_pace_);' '> Duration();'
bug 'trials never get rarer' balancer/core/referee.hpp 'gap_ = std::min(4 * gap_, widest_gap);' ''
bug 'a tier that fails is never left' balancer/core/referee.hpp 'return run_.to_try();' 'return nullptr;'
bug 'a member that refuses is not set aside' balancer/core/reviews.hpp \
    'set_aside(member, Trouble::refusal, now);' ''
bug 'a caller never leaves a member that has stalled' balancer/core/visits.hpp \
    'while (looks_.gather_due(now) > 0)' 'while (looks_.gather_due(now) > 0 && (void(looks_.take_due()), true)) {} while (false)'

bug 'a cancelled request for permits leaves the next one asleep' sync/permit.hpp \
    'state_->refuse(*this, why, wakes);' 'return state_->refuse(*this, why, wakes);'
bug 'permits are leaked when their caller is unwound after the grant' sync/permit.hpp \
    'if (std::exchange(granted, false)) state_->release(permits);' ''
bug 'a small request for permits jumps the queue' sync/core/permit_queue.hpp \
    '!has_waiters() && count <= available_' 'count <= available_'
bug 'a request above a shrunken total waits for ever' sync/core/permit_state.hpp \
    'if (caller.permits > total)' 'if (caller.permits > total + 1)'
bug 'an unwound receiver loses its item' sync/core/channel_state.hpp \
    '~Receiving() { forfeit(); }' '~Receiving() {}'
bug 'a received item is put back as well' sync/core/channel_state.hpp \
    'node.reset();' ''
bug "an unwound receiver's item goes to the back" sync/core/channel_state.hpp \
    'return each.number;' 'return 0 * each.number;'
bug 'a send that was taken is unwound' sync/core/channel_state.hpp \
    'stands() const noexcept override { return true; }' 'stands() const noexcept override { return false; }'
bug 'a channel holds one item too many' sync/core/channel_state.hpp \
    'buffer.size() < capacity' 'buffer.size() <= capacity'

bug 'a batcher takes the youngest call first' pool/batching/line.hpp \
    'Call& call = queue_.pop_front();' 'Call& call = queue_.pop_back();'
bug "a batcher gives a reply to its neighbour's caller" pool/batching/line.hpp \
    'call.index_ = runner.seats_.size();
                runner.seats_.push_back({&call});' 'runner.seats_.insert(runner.seats_.begin(), {&call});
                for (std::size_t i = 0; i < runner.seats_.size(); ++i) runner.seats_[i].call->index_ = i;'
bug 'a batch is cancelled when its first caller leaves' pool/batching/line.hpp \
    'if (runner->unanswered_ == 0) desert(*runner);' 'desert(*runner);'
bug 'a batch goes on when all its callers have left' pool/batching/line.hpp \
    'if (runner->unanswered_ == 0) desert(*runner);' ''
bug 'an abandoned request keeps its lease for ever' pool/batching/line.hpp \
    'if (batch.abandoned_ > 0) desert(batch);' ''
bug 'a batcher lets slow batches hold later calls back' pool/batching/line.hpp \
    'if (!trouble) note_overdue(runner.since_);' ''
bug 'a batcher times a newcomer out early' pool/batching/line.hpp \
    'trouble.kind == Errc::timed_out ? runner.asked_at_ : next_ticket_' 'next_ticket_'
bug 'a batcher exceeds max_leases for slow batches' pool/batching/spread.hpp \
    'std::min(max_leases_, std::min(leases_ + others, capacity_) + overdue)' 'std::min(leases_ + others, capacity_) + overdue'
