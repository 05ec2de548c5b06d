#pragma once

#include <concepts>
#include <cstddef>
#include <lend/workers/elastic/supervisor.hpp>
#include <memory>
#include <utility>

namespace lend {

/// Moves a set of long-running members between `min` and `max`, as a policy decides.
/// Any thread may use it. Listed in another pool's `needs`, it is met while its floor runs.
class ElasticPool {
public:
    /// `body` is a `Task<>(Member&)`, called for each start of each member.
    ElasticPool(ElasticPoolOptions options, detail::Supervisor::Body body)
        : supervisor_(std::make_shared<detail::Supervisor>(std::move(options), std::move(body))) {}
    ElasticPool(const ElasticPool&) = delete;
    ElasticPool& operator=(const ElasticPool&) = delete;
    ~ElasticPool() { stop(); }

    /// Supervises until `stop` or a fault, and ends when every member has. One run at a time.
    Task<Result<void, MemberFault>> run() { return detail::Supervisor::run(supervisor_); }

    /// Asks every member to stop, for good.
    void stop() noexcept { supervisor_->stop(); }

    /// Has the policy asked again soon, for one that looks at something besides the load.
    void request_scale() noexcept { supervisor_->counts().changed.raise(); }

    /// Members that were asked to stop do not count.
    [[nodiscard]] std::ptrdiff_t running() const noexcept {
        const detail::Guard guard(supervisor_->counts().lock);
        return supervisor_->counts().running;
    }

    [[nodiscard]] std::ptrdiff_t busy() const noexcept {
        const detail::Guard guard(supervisor_->counts().lock);
        return supervisor_->counts().busy;
    }

    /// Throws `std::out_of_range` for an index that is not below `max`.
    template <std::integral Index>
    [[nodiscard]] Member& operator[](Index index) const {
        return supervisor_->member(static_cast<std::size_t>(index));
    }

private:
    friend detail::Need;
    using IsNeed = void;

    [[nodiscard]] std::shared_ptr<detail::Condition> condition() const noexcept {
        return supervisor_->counts().floor_runs;
    }

    std::shared_ptr<detail::Supervisor> supervisor_;
};

}  // namespace lend
