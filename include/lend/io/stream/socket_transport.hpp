#pragma once

#include <cstddef>
#include <lend/base/platform/descriptor.hpp>
#include <lend/io/stream/operation.hpp>
#include <lend/io/stream/stream.hpp>
#include <span>
#include <string_view>
#include <utility>

namespace lend::detail {

class SocketTransport final : public Transport {
public:
    void attach(Descriptor fd) noexcept { fd_ = std::move(fd); }

    Task<Result<std::size_t>> receive(std::span<char> room) override {
        co_return co_await Io<std::size_t>(IoRequest::Kind::receive, fd(), room.data(),
                                           room.size());
    }

    Task<Result<std::size_t>> send(std::string_view bytes) override {
        // The kernel only reads through this pointer.
        char* const data = const_cast<char*>(bytes.data());
        co_return co_await Io<std::size_t>(IoRequest::Kind::send, fd(), data, bytes.size());
    }

    [[nodiscard]] bool is_quiet() noexcept override { return nothing_to_read(fd()); }
    [[nodiscard]] int fd() const noexcept { return fd_.get(); }

private:
    Descriptor fd_;
};

}  // namespace lend::detail
