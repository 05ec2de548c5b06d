#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lend/base/config.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/platform/clock.hpp>
#include <lend/base/platform/descriptor.hpp>
#include <lend/scheduler/backend/io_poller.hpp>
#include <new>
#include <span>
#include <system_error>
#include <utility>

namespace lend::detail {

/// The epoll back end. It tries each transfer at once, and waits only if that would block.
/// Every wait arms its descriptor anew, for one event, so a number that is reused does no harm.
class Epoll final : public IoPoller {
public:
    /// Throws `std::system_error` if the kernel refuses.
    Epoll() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
        if (!epoll_ || control(EPOLL_CTL_ADD, wake_fd(), EPOLLIN) != 0) {
            throw std::system_error(last_os_error(), "lend: the kernel refused epoll");
        }
    }

    void submit(IoRequest& request) noexcept override {
        if (request.transfers() && request.try_complete()) return;
        const int error = arm(request.fd, wanted_by(request.fd) | event_of(request));
        // epoll refuses a regular file, which is always ready.
        if (error != 0) return request.complete(error == EPERM ? 0 : -error);
        try {
            while (std::ssize(waiting_) <= request.fd) waiting_.emplace_back();
        } catch (const std::bad_alloc&) {
            rearm(request.fd);
            return request.complete(-ENOMEM);
        }
        watch_of(request.fd).arming = armings_;
        list_of(request).push_back(request);
        request.in_flight = true;
        ++in_flight_;
    }

    void cancel(IoRequest& request, bool wanted) noexcept override {
        forget(request);
        rearm(request.fd);
        request.complete_cancelled(wanted);
    }

    void poll(Duration limit) noexcept override {
        std::array<epoll_event, 128> events;  // NOLINT(*-member-init): the kernel fills it
        const int count = wait(events, limit < Duration() ? Duration() : limit);
        if (count < 0 && errno != EINTR) die("a scheduler's epoll descriptor is closed or refused");
        for (const epoll_event& event :
             std::span(events.data(), count > 0 ? static_cast<std::size_t>(count) : 0)) {
            const auto fd = static_cast<int>(event.data.u64 & UINT32_MAX);
            if (fd != wake_fd()) {
                serve(fd, static_cast<std::uint32_t>(event.data.u64 >> 32), event.events);
            } else {
                eventfd_t wakes = 0;
                ::eventfd_read(wake_fd(), &wakes);
            }
        }
    }

    [[nodiscard]] bool busy() const noexcept override { return in_flight_ > 0; }

    /// It is readable while `poll` has something to do.
    [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

    /// In a forked child, which would otherwise take its parent's events. Throws as making one
    /// does.
    void leave_parent() {
        epoll_ = std::move(Epoll().epoll_);
        for (int fd = 0; fd < std::ssize(waiting_); ++fd) {
            if (wanted_by(fd) != 0) rearm(fd);
        }
    }

private:
    using Requests = List<IoRequest, IoRequest>;

    /// epoll watches an open file, not its number. If the number is closed during a wait while a
    /// duplicate lives, the watch cannot be removed; `arming` tells its event from that of the
    /// next file with that number.
    struct Watch {
        Requests inbound;
        Requests outbound;
        std::uint32_t arming = 0;
    };

    static std::uint32_t event_of(const IoRequest& request) noexcept {
        return request.is_inbound() ? EPOLLIN : EPOLLOUT;
    }

    int wait(std::span<epoll_event> events, Duration limit) noexcept {
        const int size = static_cast<int>(events.size());
#ifdef SYS_epoll_pwait2
        if (precise_ && limit > Duration() && limit != forever) {
            const timespec span = to_timespec(limit);
            const std::array<std::int64_t, 2> time{span.tv_sec, span.tv_nsec};  // on 32 bits too
            const long count =
                ::syscall(SYS_epoll_pwait2, epoll_.get(), events.data(), size, &time, nullptr, 0);
            if (count >= 0 || errno == EINTR) return static_cast<int>(count);
            precise_ = false;  // an older kernel, or a container's filter
        }
#endif
        const Duration longest = std::chrono::hours(24);
        const auto ms = std::chrono::ceil<std::chrono::milliseconds>(
            (limit < longest ? limit : longest).to_chrono());
        return ::epoll_wait(epoll_.get(), events.data(), size,
                            limit == forever ? -1 : static_cast<int>(ms.count()));
    }

    void serve(int fd, std::uint32_t arming, std::uint32_t events) noexcept {
        if (fd >= std::ssize(waiting_) || watch_of(fd).arming != arming) return;
        if ((events & (EPOLLIN | EPOLLERR | EPOLLHUP)) != 0) serve(watch_of(fd).inbound);
        if ((events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) != 0) serve(watch_of(fd).outbound);
        if (wanted_by(fd) != 0) rearm(fd);
    }

    void serve(Requests& requests) noexcept {
        for (IoRequest* next = requests.empty() ? nullptr : &requests.front(); next != nullptr;) {
            IoRequest& request = *std::exchange(next, requests.next(*next));
            if (const std::optional<int> outcome = request.attempt()) {
                forget(request);
                request.complete(*outcome);
            }
        }
    }

    /// Arms `fd` for those who still wait on it. If that fails, they get the error.
    void rearm(int fd) noexcept {
        const std::uint32_t events = wanted_by(fd);
        if (events == 0) return static_cast<void>(control(EPOLL_CTL_DEL, fd, 0));
        const int error = arm(fd, events);
        watch_of(fd).arming = armings_;
        for (Requests* const requests : {&watch_of(fd).inbound, &watch_of(fd).outbound}) {
            while (error != 0 && !requests->empty()) {
                IoRequest& request = requests->front();
                forget(request);
                request.complete(-error);
            }
        }
    }

    /// Gives an errno, or 0. Closing a descriptor takes it out of the set without telling us.
    [[nodiscard]] int arm(int fd, std::uint32_t events) noexcept {
        ++armings_;
        if (control(EPOLL_CTL_MOD, fd, events | EPOLLONESHOT) == 0) return 0;
        if (errno == ENOENT && control(EPOLL_CTL_ADD, fd, events | EPOLLONESHOT) == 0) return 0;
        return errno;
    }

    [[nodiscard]] int control(int operation, int fd, std::uint32_t events) const noexcept {
        epoll_event event{};
        event.events = events;
        event.data.u64 = std::uint64_t{armings_} << 32 | static_cast<std::uint32_t>(fd);
        return ::epoll_ctl(epoll_.get(), operation, fd, &event);
    }

    std::uint32_t wanted_by(int fd) noexcept {
        std::uint32_t events = 0;
        if (fd < 0 || fd >= std::ssize(waiting_)) return events;
        if (!watch_of(fd).inbound.empty()) events |= EPOLLIN;
        if (!watch_of(fd).outbound.empty()) events |= EPOLLOUT;
        return events;
    }

    Watch& watch_of(int fd) noexcept { return waiting_[static_cast<std::size_t>(fd)]; }

    Requests& list_of(const IoRequest& request) noexcept {
        return request.is_inbound() ? watch_of(request.fd).inbound : watch_of(request.fd).outbound;
    }

    void forget(IoRequest& request) noexcept {
        list_of(request).remove(request);
        --in_flight_;
    }

    Descriptor epoll_;
    std::deque<Watch> waiting_;  // by descriptor
    std::ptrdiff_t in_flight_ = 0;
    std::uint32_t armings_ = 0;
    bool precise_ = true;
};

}  // namespace lend::detail
