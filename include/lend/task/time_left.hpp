#pragma once

#include <lend/base/duration.hpp>
#include <lend/task/chain/chain.hpp>
#include <lend/task/modifiers.hpp>

namespace lend {
namespace detail {

[[nodiscard, gnu::always_inline]] inline Duration time_left_of(Chain& chain) noexcept {
    return chain.deadline() == never ? forever : between(chain.loop().tick(), chain.deadline());
}

class [[nodiscard("await it")]] TimeLeft : public Modifiers<TimeLeft> {
public:
    using Value = Duration;

    class Operation {
    public:
        explicit Operation(const TimeLeft&) noexcept {}

        Step start(Chain& chain) noexcept {
            left_ = time_left_of(chain);
            return Step::proceed;
        }

        [[nodiscard]] Duration finish() const noexcept { return left_; }

    private:
        Duration left_ = forever;
    };

    TimeLeft() noexcept {}  // NOLINT(modernize-use-equals-default): no aggregate, for GCC 12
};

}  // namespace detail

/// Gives the time until the earliest enclosing `within` or `until`, or `forever` with none, so that
/// a task can pass its deadline on to a server. No limit reaches into a `shield`.
inline detail::TimeLeft time_left() noexcept { return {}; }

}  // namespace lend
