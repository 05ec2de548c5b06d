#pragma once

#include <lend/postgres/session/baseline.hpp>
#include <lend/postgres/session/first_words.hpp>
#include <lend/postgres/session/preparer.hpp>
#include <string_view>
#include <utility>

namespace lend::detail::pq {

/// Knows whether a session needs a reset, picks the cheapest that will do, and sees it succeed.
class Resetter {
public:
    Resetter(Wire& wire, Preparer& preparer) noexcept : wire_(wire), preparer_(preparer) {}

    // What the session is used for.

    /// One that `leaves_nothing` could be followed by a stranger's even with no reset.
    void note_sent(bool leaves_nothing) noexcept {
        is_dirty_ = true;
        may_have_left_ = may_have_left_ || !leaves_nothing;
    }

    void note_success(std::string_view sql, const Parameters& values) {
        if (!is_pooled_) baseline_.note_sent(sql, values);
    }

    /// The session is now as each borrower is to find it. True if `open` has done more than
    /// connect.
    bool enter_pool() noexcept {
        if (std::exchange(is_pooled_, true)) return false;
        owes_baseline_ = true;
        was_exposed_in_open_ = wire_.is_exposed;
        return is_dirty_ || was_exposed_in_open_;
    }

    /// False if the session cannot be reset.
    [[nodiscard]] bool end_lease() noexcept {
        if (!owes_baseline_ && (std::exchange(is_dirty_, false) || wire_.is_exposed))
            stage_ = Stage::unsent;
        is_guard_ = std::exchange(may_have_left_, false) || is_guard_ || wire_.is_exposed;
        return has_baseline_ || owes_baseline_;
    }

    // Where the reset stands.

    /// Whether one has yet to be heard to succeed.
    [[nodiscard]] bool is_due() const noexcept { return stage_ != Stage::done; }
    [[nodiscard]] bool is_unsent() const noexcept { return stage_ == Stage::unsent; }
    [[nodiscard]] bool is_sent() const noexcept { return stage_ == Stage::sent; }
    [[nodiscard]] bool has_failed() const noexcept { return stage_ == Stage::failed; }

    /// Whether one is due, and nothing of a stranger's may run unless it succeeds.
    [[nodiscard]] bool is_guard() const noexcept { return is_due() && is_guard_; }

    /// Whether `settle` must come before a statement.
    [[nodiscard]] bool must_settle() const noexcept {
        return owes_baseline_ || has_failed() || (is_due() && needs_care());
    }

    /// The first reset shows that the settings of `open` can be restored at all.
    [[nodiscard]] bool is_likely_to_succeed() const noexcept {
        return !needs_care() && (has_succeeded_ || !baseline_.has_settings());
    }

    /// Whether the borrower may have run a LISTEN, for all that lend can tell.
    [[nodiscard]] bool may_listen() const noexcept { return may_listen_; }

    void note_notifications() noexcept { may_listen_ = wire_.drop_notifications() || may_listen_; }

    // The commands.

    void queue() {
        if (is_unsent() && wire_.is_idle() && wire_.status() != PQTRANS_IDLE)
            wire_.queue(Part::other, "ROLLBACK");
        StatementCache& cache = preparer_.cache;
        cache.follow_migrations();
        if (baseline_.has_objects() || (!cache.empty() && !is_altered_ && !has_failed())) {
            preparer_.queue_deallocations(false);
            baseline_.queue_gentle(wire_);
        } else {
            cache.clear();
            baseline_.queue_wipe(wire_);
        }
        stage_ = Stage::sent;
        is_altered_ = false;
    }

    void digest(Answers& answers) noexcept {
        if (is_sent())
            answers[Part::reset] == Fate::done ? succeed() : void(stage_ = Stage::failed);
        for (std::size_t i = 0; i < answers.rows.size(); ++i) {
            const std::string_view tag = PQcmdStatus(answers.rows[i].get());
            may_listen_ = may_listen_ || tag == "LISTEN" || tag == "DO" || tag == "CALL";
            is_altered_ = is_altered_ || may_redefine(answers.rows[i].get());
        }
    }

    /// Learns the baseline, and resets until that has succeeded or has cost the connection. No
    /// answer may be outstanding.
    Task<> settle(bool is_proxied) {
        if (owes_baseline_) {
            const bool has_done_more = is_dirty_ || was_exposed_in_open_;
            has_baseline_ =
                co_await baseline_.take(wire_, has_done_more, was_exposed_in_open_, is_proxied);
            preparer_.note_baseline();
            owes_baseline_ = is_dirty_ = is_altered_ = false;
        }
        for (int tries = 0; is_due() && !wire_.is_lost(); ++tries) {
            if (tries == 2) co_return wire_.sever();
            if (wire_.status() != PQTRANS_IDLE) co_await wire_.insist("ROLLBACK");
            if (has_failed()) {
                baseline_.distrust_own_statements();
                co_await wire_.insist("RESET statement_timeout");
            }
            if (needs_care()) {
                stage_ = Stage::failed;  // until it has succeeded
                if (is_altered_) preparer_.cache.forget_all();
                const bool is_restored = co_await baseline_.reset_with_care(wire_);
                if (is_restored) succeed();
            } else {
                queue();
                co_await wire_.exchange();
                Answers answers = wire_.take_answers();
                digest(answers);
            }
        }
    }

    Task<> unlisten() {
        note_notifications();
        if (may_listen_) co_await wire_.insist("UNLISTEN *");
        wire_.drop_notifications();
        may_listen_ = false;
    }

private:
    enum class Stage : unsigned char { done, unsent, sent, failed };

    /// Whether the objects of `open` must be looked at.
    [[nodiscard]] bool needs_care() const noexcept {
        return baseline_.has_objects() && (!baseline_.has_only_statements() || is_altered_ ||
                                           wire_.is_exposed || has_failed());
    }

    void succeed() noexcept {
        stage_ = Stage::done;
        has_succeeded_ = true;
        is_guard_ = is_altered_ = may_listen_ = false;
        wire_.drop_notifications();
    }

    Wire& wire_;
    Preparer& preparer_;
    Baseline baseline_;
    Stage stage_ = Stage::done;
    bool is_pooled_ = false;
    bool was_exposed_in_open_ = false;
    bool owes_baseline_ = false;
    bool has_baseline_ = false;
    bool has_succeeded_ = false;
    bool is_guard_ = false;

    // What this borrower has done.
    bool is_dirty_ = false;    // anything at all
    bool is_altered_ = false;  // made, changed or dropped an object, for all that lend can tell
    bool may_listen_ = false;
    bool may_have_left_ = false;  // anything that a reset undoes
};

}  // namespace lend::detail::pq
