#pragma once

#include <lend/base/platform/parker.hpp>
#include <lend/scheduler/backend/poller.hpp>
#include <memory>
#include <system_error>

#if LEND_PORTABLE

namespace lend::detail {

/// The back end of a portable build. It does no I/O, so it only has to sleep.
class SleepingPoller final : public Poller {
public:
    void poll(Duration limit) noexcept override {
        parker_.sleep_until(after(precise_now(), limit));
    }
    void wake() noexcept override { parker_.wake(); }
    [[nodiscard]] bool busy() const noexcept override { return false; }

private:
    Parker parker_;
};

[[nodiscard]] inline OpenedBackend open_backend(const SchedulerOptions& options) {
    if (options.backend == Backend::io_uring || options.backend == Backend::epoll) {
        throw std::system_error(std::make_error_code(std::errc::not_supported),
                                "lend: a portable build has neither io_uring nor epoll");
    }
    return {std::make_unique<SleepingPoller>(), Backend::portable, "lend: a portable build"};
}

}  // namespace lend::detail

#endif
