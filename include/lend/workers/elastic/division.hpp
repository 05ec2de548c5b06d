#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/task/queue/signal.hpp>
#include <map>
#include <utility>

namespace lend::detail {

struct Holding : Link<> {
    std::uint64_t number = 0;  // lower is earlier
    std::ptrdiff_t want = 0;
    std::ptrdiff_t grant = 0;
    bool is_favoured = false;  // it gets one of the units that rounding down leaves over
    Signal changed;
};

/// Divides a capacity among holders, in proportion to their wants where those do not fit.
///
/// Equal wants get equal parts, and the favoured holders are the earliest. So a change costs time
/// only for each different want and each grant that changes, and while all fit, for neither.
class Division {
public:
    explicit Division(std::ptrdiff_t capacity) noexcept : capacity_(capacity) {}

    [[nodiscard]] std::ptrdiff_t capacity() const noexcept { return capacity_; }

    /// Changes nothing if it throws, which a `want` of 0 never does.
    void set_want(Holding& holding, std::ptrdiff_t want) {
        if (want == holding.want) return;
        const bool fitted = fits();
        if (want > 0) join(holding, want);
        if (holding.want > 0) leave_class(holding);
        if (want == 0) stop_wanting(holding);
        wanted_ = wanted_ - static_cast<Wide>(holding.want) + static_cast<Wide>(want);
        holding.want = want;
        if (want > 0) classes_.find(want)->second.holders.push_back(holding);
        if (!fitted || !fits()) divide();
        refresh(holding);
    }

    /// Gives a new holder its place in the order.
    void admit(Holding& holding) noexcept { holding.number = ++last_number_; }

private:
#ifdef __SIZEOF_INT128__
    __extension__ using Wide = __int128;
#else
    using Wide = std::int64_t;  // where counts have 32 bits
#endif

    /// The holders who want the same.
    struct Class {
        List<Holding> holders;
        std::ptrdiff_t part = 0;
        bool part_changed = false;
    };

    using Wanting = std::map<std::uint64_t, Holding*>;

    [[nodiscard]] bool fits() const noexcept { return wanted_ <= capacity_; }

    [[nodiscard]] std::ptrdiff_t part_for(std::ptrdiff_t want) const noexcept {
        return fits() ? want : static_cast<std::ptrdiff_t>(Wide{capacity_} * want / wanted_);
    }

    /// Makes both allocations before it changes anything.
    void join(Holding& holding, std::ptrdiff_t want) {
        Wanting entry;
        if (holding.want == 0) entry.emplace(holding.number, &holding);
        if (const auto [made, is_new] = classes_.try_emplace(want); is_new)
            made->second.part = want;
        if (entry.empty()) return;
        const auto place = wanting_.insert(entry.extract(entry.begin())).position;
        if (std::next(place) == unfavoured_) {
            unfavoured_ = place;
        } else if (unfavoured_ == wanting_.end() || holding.number < unfavoured_->first) {
            holding.is_favoured = true;
            ++favoured_;
        }
    }

    void leave_class(Holding& holding) noexcept {
        const auto found = classes_.find(holding.want);
        found->second.holders.remove(holding);
        if (found->second.holders.empty()) classes_.erase(found);
    }

    void stop_wanting(Holding& holding) noexcept {
        const auto found = wanting_.find(holding.number);
        if (std::exchange(holding.is_favoured, false)) --favoured_;
        if (found == unfavoured_) ++unfavoured_;
        wanting_.erase(found);
    }

    /// Rounding down leaves fewer units over than there are holders with a want.
    void divide() noexcept {
        std::ptrdiff_t leftover = fits() ? 0 : capacity_;
        for (auto& [want, each] : classes_) {
            const std::ptrdiff_t part = part_for(want);
            each.part_changed = std::exchange(each.part, part) != part;
            if (!fits()) leftover -= part * each.holders.size();
        }
        for (; favoured_ < leftover; ++favoured_) favour(*unfavoured_++->second, true);
        for (; favoured_ > leftover; --favoured_) favour(*(--unfavoured_)->second, false);
        for (auto& [want, each] : classes_) {
            if (!each.part_changed) continue;
            for (Holding& holding : each.holders) refresh(holding);
        }
    }

    void favour(Holding& holding, bool is_favoured) noexcept {
        holding.is_favoured = is_favoured;
        refresh(holding);
    }

    void refresh(Holding& holding) const noexcept {
        const std::ptrdiff_t grant = part_for(holding.want) + (holding.is_favoured ? 1 : 0);
        if (std::exchange(holding.grant, grant) != grant) holding.changed.raise();
    }

    const std::ptrdiff_t capacity_;
    Wide wanted_ = 0;
    std::map<std::ptrdiff_t, Class> classes_;        // by want
    Wanting wanting_;                                // the holders with a want, earliest first
    Wanting::iterator unfavoured_ = wanting_.end();  // the first who is not favoured
    std::ptrdiff_t favoured_ = 0;
    std::uint64_t last_number_ = 0;
};

/// What a `Budget` and its shares have in common.
struct BudgetState {
    explicit BudgetState(std::ptrdiff_t capacity) noexcept : division(capacity) {}

    Lock lock;  // guards the division and its holdings
    Division division;
};

}  // namespace lend::detail
