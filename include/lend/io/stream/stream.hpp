#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lend/base/result.hpp>
#include <lend/io/stream/input_buffer.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>

namespace lend::detail {

/// What carries a stream's bytes. Operations share it, so it outlives every request in the kernel.
class Transport : Pinned {
public:
    virtual ~Transport() = default;

    /// 0 at the end of the stream.
    virtual Task<Result<std::size_t>> receive(std::span<char> room) = 0;
    virtual Task<Result<std::size_t>> send(std::string_view bytes) = 0;
    /// Whether the kernel has nothing to report: no byte, error or hang-up.
    [[nodiscard]] virtual bool is_quiet() noexcept = 0;

    /// One direction of the stream.
    struct Side {
        std::atomic<bool> busy{false};
        std::atomic<bool> spoiled{false};  // its last operation failed or was cut short
    };

    InputBuffer input;
    Side reading;
    Side writing;
};

/// True if `fd` has no byte, error or hang-up to report. Unlike a peek, it clears no error.
[[nodiscard]] inline bool nothing_to_read(int fd) noexcept {
    pollfd entry{fd, POLLIN, 0};
    int ready = 0;
    while ((ready = ::poll(&entry, 1, 0)) < 0 && errno == EINTR) {
    }
    return ready == 0;
}

/// An operation's hold on one side. Unless it succeeds, it leaves the stream unclean.
class [[nodiscard]] SideGuard : Pinned {
public:
    SideGuard(Transport* transport, Transport::Side Transport::* side) noexcept {
        if (transport == nullptr) {
            refusal_ = Errc::closed;
        } else if ((transport->*side).busy.exchange(true, std::memory_order_acquire)) {
            refusal_ = std::make_error_code(std::errc::operation_in_progress);
        } else {
            side_ = &(transport->*side);
            lasting_ = side == &Transport::writing;
        }
    }

    ~SideGuard() {
        if (side_ == nullptr) return;
        // A later read can take up where one left off; half a message that was written stays half.
        if (!succeeded_ || !lasting_) side_->spoiled.store(!succeeded_, std::memory_order_relaxed);
        side_->busy.store(false, std::memory_order_release);
    }

    [[nodiscard]] const std::error_code& refusal() const noexcept { return refusal_; }
    void succeed() noexcept { succeeded_ = true; }

private:
    Transport::Side* side_ = nullptr;
    std::error_code refusal_;
    bool lasting_ = false;
    bool succeeded_ = false;
};

/// Reads until `find` sees a message in the buffer.
template <class Find>
Task<Result<std::string>> read_message(std::shared_ptr<Transport> transport, Find find) {
    SideGuard hold(transport.get(), &Transport::reading);
    if (hold.refusal()) co_return fail(hold.refusal());
    for (;;) {
        if (const std::optional<Result<Extent>> found = find(transport->input)) {
            if (!*found) co_return fail(found->error());
            std::string message = transport->input.take(**found);
            hold.succeed();
            co_return std::move(message);
        }
        const auto count = co_await transport->receive(transport->input.room());
        if (!count) co_return fail(count.error());
        if (*count == 0) co_return fail(Errc::end_of_stream);
        transport->input.arrived(*count);
    }
}

inline Task<Result<std::size_t>> read_some(std::shared_ptr<Transport> transport,
                                           std::span<char> into) {
    SideGuard hold(transport.get(), &Transport::reading);
    if (hold.refusal()) co_return fail(hold.refusal());
    InputBuffer& input = transport->input;
    if (input.size() == 0 && !into.empty()) {
        const auto count = co_await transport->receive(into);
        if (count && *count > 0) hold.succeed();
        co_return count;
    }
    const std::size_t count = input.view().copy(into.data(), into.size());
    input.consume(count);
    hold.succeed();
    co_return count;
}

inline Task<Result<void>> write_all(std::shared_ptr<Transport> transport, std::string_view bytes) {
    SideGuard hold(transport.get(), &Transport::writing);
    if (hold.refusal()) co_return fail(hold.refusal());
    for (std::string_view rest = bytes; !rest.empty();) {
        const auto count = co_await transport->send(rest);
        if (!count) co_return fail(count.error());
        rest.remove_prefix(*count);
    }
    hold.succeed();
    co_return {};
}

template <class T>
concept Byte = sizeof(T) == 1 && std::is_trivially_copyable_v<T>;

/// A contiguous range of bytes.
template <class R>
concept Bytes =
    requires(R& range) { requires Byte<typename decltype(std::span(range))::value_type>; };

/// A temporary that owns its bytes, which a wait must therefore keep.
template <class R>
concept OwnedBytes = Bytes<R> && !std::is_reference_v<R> && !std::is_array_v<R> &&
                     !std::ranges::borrowed_range<R> && std::move_constructible<R>;

template <Bytes R>
[[nodiscard]] std::string_view text_in(const R& bytes) noexcept {
    if constexpr (std::convertible_to<const R&, std::string_view>) {
        return bytes;
    } else {
        const std::span view(bytes);
        return {reinterpret_cast<const char*>(view.data()), view.size()};
    }
}

template <Bytes R>
[[nodiscard]] std::span<char> room_in(R& bytes) noexcept {
    const std::span view(bytes);
    return {reinterpret_cast<char*>(view.data()), view.size()};
}

template <class R>
Task<Result<void>> write_kept(std::shared_ptr<Transport> transport, R bytes) {
    co_return co_await write_all(std::move(transport), text_in(bytes));
}

template <class R>
Task<Result<std::size_t>> read_into_kept(std::shared_ptr<Transport> transport, R bytes) {
    co_return co_await read_some(std::move(transport), room_in(bytes));
}

inline constexpr std::size_t default_message_limit = std::size_t{16} << 20;

/// No machine that runs lend should buffer more. A negative number, as a size, is above it.
inline constexpr auto largest_message =
    static_cast<std::size_t>(std::min<std::uint64_t>(std::uint64_t{64} << 30, PTRDIFF_MAX / 2));

/// The buffered stream that `Socket` and `Process` share. One task at a time may use each
/// direction, on any `Scheduler`; a second gets `std::errc::operation_in_progress`.
class Stream {
public:
    /// What is written must stay valid until the write ends; a temporary container is kept for you.
    Task<Result<void>> write_all(std::string_view text) {
        return detail::write_all(transport_, text);
    }

    template <Bytes R>
        requires(!std::convertible_to<const R&, std::string_view>)
    Task<Result<void>> write_all(const R& bytes) {
        return write_all(text_in(bytes));
    }

    template <OwnedBytes R>
    Task<Result<void>> write_all(R&& bytes) {
        return write_kept<std::remove_const_t<R>>(transport_, std::forward<R>(bytes));
    }

    /// Reads at least one byte, or gives 0 at the end of the stream.
    template <Bytes R>
    Task<Result<std::size_t>> read_some(R&& into) {
        if constexpr (OwnedBytes<R>) {
            return read_into_kept(transport_, std::forward<R>(into));
        } else {
            return detail::read_some(transport_, room_in(into));
        }
    }

    /// Gives `end_of_stream` if fewer come; those stay readable. A `count` above `limit`, or above
    /// 64 GiB whatever the limit, gives `too_large` at once.
    Task<Result<std::string>> read_exact(std::size_t count, std::size_t limit = largest_message) {
        const bool fits = count <= std::min(limit, largest_message);
        return read_message(transport_,
                            [count, fits](InputBuffer& input) -> std::optional<Result<Extent>> {
                                if (!fits) return fail(Errc::too_large);
                                if (input.size() < count) return std::nullopt;
                                return Extent{count};
                            });
    }

    /// A line less its "\n" or "\r\n". Gives `too_large` past `limit`, and `end_of_stream` if no
    /// newline comes; the bytes stay readable in both cases.
    Task<Result<std::string>> read_line(std::size_t limit = default_message_limit) {
        limit = std::min(limit, largest_message);
        return read_message(transport_,
                            [limit](InputBuffer& input) { return input.find_line(limit); });
    }

    /// Whether the next borrower can use it: no error, hang-up, unread byte or half-done operation.
    /// It cannot know of a reply that has not arrived yet.
    [[nodiscard]] bool is_clean() const noexcept {
        if (!transport_) return false;
        for (const Transport::Side* side : {&transport_->reading, &transport_->writing}) {
            if (side->busy || side->spoiled) return false;
        }
        return transport_->input.size() == 0 && transport_->is_quiet();
    }

protected:
    explicit Stream(std::shared_ptr<Transport> transport) noexcept
        : transport_(std::move(transport)) {}
    Stream(Stream&&) noexcept = default;
    Stream& operator=(Stream&&) noexcept = default;
    ~Stream() = default;

    /// For a transport over a socket. An operation under way keeps it, and must be ended.
    void close_over(int socket) noexcept {
        if (transport_.use_count() > 1) ::shutdown(socket, SHUT_RDWR);
        transport_.reset();
    }

    std::shared_ptr<Transport> transport_;  // null once closed or moved from
};

}  // namespace lend::detail
