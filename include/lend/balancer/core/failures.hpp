#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

// Which members fail more than the others. No rate is too high by itself, since errors may be the
// callers' own: a member is only ever held against the others.

namespace lend::detail::balance {

struct Tally {
    [[nodiscard]] double rate() const noexcept { return failures / std::max(leases, 1.0); }

    void add(bool failed) noexcept {
        ++leases;
        if (failed) ++failures;
    }

    /// How many bits it takes to say which of the leases failed.
    [[nodiscard]] double bits() const noexcept {
        const auto part = [this](double count) {
            return count > 0 ? count * std::log2(leases / count) : 0;
        };
        return part(failures) + part(leases - failures);
    }

    friend Tally operator+(Tally a, Tally b) noexcept {
        return {a.leases + b.leases, a.failures + b.failures};
    }
    friend Tally operator-(Tally a, Tally b) noexcept {
        return {a.leases - b.leases, a.failures - b.failures};
    }

    friend Tally operator*(Tally a, double part) noexcept {
        return {a.leases * part, a.failures * part};
    }

    double leases = 0;
    double failures = 0;
};

/// A lease shows how often leases fail when no server is at fault only if its member's last ones
/// ended well. So bad members do not make failure look usual, however many they are. The longer run
/// also leaves out those that fail now and then, and the shorter still has leases when all do.
inline constexpr std::array<double, 2> clean_runs{1, 24};
using Baselines = std::array<Tally, clean_runs.size()>;

/// What all members' records add up to.
class UsualFailures {
public:
    /// How many failures in a row are too many for chance.
    [[nodiscard]] std::ptrdiff_t unlikely_run() const noexcept {
        return static_cast<std::ptrdiff_t>(
            std::ceil(-16 / std::log2(std::clamp(recent_, 0.125, 0.95))));
    }

private:
    friend class FailureRecord;

    Baselines baselines_;
    double recent_ = 0;
    Tally every_;  // lease, whether it counts or not
};

/// One member's leases since one of them failed, beside the others' in that same time.
class FailureRecord {
public:
    /// Whether it failed more than the others, when it last failed.
    [[nodiscard]] bool is_suspect() const noexcept { return is_suspect_; }
    [[nodiscard]] double rate() const noexcept { return own_.rate(); }

    void note_success(UsualFailures& usual) noexcept {
        count(false, usual);
        if (!is_open_) return;
        ++clean_run_;
        // After a run that its failures would have broken many times over, they are past.
        if (clean_run_ > 128 && clean_run_ * (own_.failures + 1) > 8 * (own_.leases - clean_run_))
            is_open_ = is_suspect_ = false;
    }

    enum class Blame : unsigned char {
        unclear,
        its_own,
        everyones,  // since its last failure, the others have only failed too
    };

    [[nodiscard]] Blame note_failure(UsualFailures& usual) noexcept {
        const Tally since_last = usual.every_ - std::exchange(others_seen_, usual.every_);
        const bool others_work = since_last.leases > since_last.failures;
        const bool begins_run = clean_run_ > 0;
        const bool is_in_burst = is_open_ && !begins_run && !others_work;
        count(true, usual);
        clean_run_ = 0;
        // The baselines count a burst of failures as one, and so must what is held against them.
        if (is_in_burst) {
            own_ = own_ - Tally{1, 1};
            return since_last.failures > 0 ? Blame::everyones : Blame::unclear;
        }
        bool stands_out = false;
        is_suspect_ = false;
        for (std::size_t i = 0; i < clean_runs.size(); ++i) {
            const Tally others = usual.baselines_[i] - left_out_[i];
            stands_out = stands_out || (others.leases > 0 && own_.rate() > others.rate());
            is_suspect_ = is_suspect_ || (is_open_ && is_worse(own_, others));
        }
        // It starts without the failure that chose this moment, which would bias it.
        if (!std::exchange(is_open_, true) || (begins_run && !stands_out)) keep(0, usual);
        if (own_.failures >= 64) keep(0.5, usual);  // so that a long past does not hide a change
        return is_suspect_ && others_work ? Blame::its_own : Blame::unclear;
    }

private:
    /// By enough to matter, and by more than chance gives once in some thousand times: a G-test.
    [[nodiscard]] static bool is_worse(Tally own, Tally others) noexcept {
        const bool matters = own.rate() >= std::max(2 * others.rate(), 0.01) ||
                             4 * (1 - own.rate()) < 1 - others.rate();
        return matters && (own + others).bits() - own.bits() - others.bits() >= 9;
    }

    [[gnu::always_inline]] void count(bool failed, UsualFailures& usual) noexcept {
        usual.every_.add(failed);
        if (is_open_) own_.add(failed), others_seen_.add(failed);
        for (std::size_t i = 0; i < clean_runs.size(); ++i) {
            if (is_open_ && (clean_run_ < clean_runs[i] || is_suspect_)) return;
            usual.baselines_[i].add(failed);
            if (is_open_) left_out_[i].add(failed);
            if (i == 0)
                usual.recent_ += ((failed ? 1 : 1e-9) - usual.recent_) / 32;  // never subnormal
        }
    }

    /// Forgets all but a `part` of what it compares.
    void keep(double part, const UsualFailures& usual) noexcept {
        own_ = own_ * part;
        for (std::size_t i = 0; i < clean_runs.size(); ++i)
            left_out_[i] = usual.baselines_[i] - (usual.baselines_[i] - left_out_[i]) * part;
    }

    // While the record is open: `own_` has its leases, and `usual.baselines_ - left_out_` those of
    // the others in the same time. `usual.every_ - others_seen_` has theirs since its last failure.
    Tally own_;
    Baselines left_out_;
    Tally others_seen_;
    double clean_run_ = 0;
    bool is_open_ = false;
    bool is_suspect_ = false;
};

}  // namespace lend::detail::balance
