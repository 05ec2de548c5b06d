#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lend/base/result.hpp>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail {

/// A message that has arrived whole.
struct Extent {
    std::size_t size;
    std::size_t ending = 0;  // bytes that follow it, and are dropped with it
};

/// Bytes that have arrived and are not read yet. It does no I/O, and takes a message only whole,
/// so a read that is cancelled or refused loses nothing.
class InputBuffer {
public:
    [[nodiscard]] std::size_t size() const noexcept { return end_ - begin_; }
    [[nodiscard]] std::string_view view() const noexcept { return {data_.get() + begin_, size()}; }

    /// Where more bytes can go. It grows with what has arrived, never with what a peer announces.
    [[nodiscard]] std::span<char> room() {
        if (capacity_ - end_ < smallest / 4) {
            move_to(size() * 2 < capacity_ ? capacity_ : std::max(smallest, capacity_ * 2));
        }
        return {data_.get() + end_, capacity_ - end_};
    }

    void arrived(std::size_t count) noexcept { end_ += count; }

    void consume(std::size_t count) noexcept {
        begin_ += count;
        searched_ = 0;
        if (begin_ == end_) begin_ = end_ = 0;
        // A connection should not keep the memory of its largest message.
        if (capacity_ <= largest_kept || size() > capacity_ / 4) return;
        try {
            move_to(size() == 0 ? 0 : std::max(smallest, size() * 2));
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the old block will do
        }
    }

    [[nodiscard]] std::string take(Extent message) {
        std::string bytes(data_.get() + begin_, message.size);
        consume(message.size + message.ending);
        return bytes;
    }

    /// The next line, `too_large`, or nothing while more bytes could complete it.
    [[nodiscard]] std::optional<Result<Extent>> find_line(std::size_t limit) noexcept {
        const std::string_view bytes = view();
        const std::size_t newline = bytes.find('\n', searched_);
        const bool whole = newline != std::string_view::npos;
        searched_ = whole ? newline : bytes.size();
        const std::size_t length = searched_ - (bytes.substr(0, searched_).ends_with('\r') ? 1 : 0);
        if (length > limit) return fail(Errc::too_large);
        if (!whole) return std::nullopt;
        return Extent{length, newline + 1 - length};
    }

    /// The same, less its ending.
    [[nodiscard]] std::optional<Result<std::string>> take_line(std::size_t limit) {
        const std::optional<Result<Extent>> line = find_line(limit);
        if (!line) return std::nullopt;
        return line->transform([this](Extent found) { return take(found); });
    }

private:
    static constexpr std::size_t smallest = 4096;
    static constexpr std::size_t largest_kept = std::size_t{256} * 1024;

    /// Puts the unread bytes at the start of a block of `capacity`. Changes nothing if it throws.
    void move_to(std::size_t capacity) {
        const std::string_view held = view();
        std::unique_ptr<char[]> old;
        if (capacity != capacity_) {
            std::unique_ptr<char[]> block(capacity > 0 ? new char[capacity] : nullptr);
            old = std::exchange(data_, std::move(block));
            capacity_ = capacity;
        }
        if (!held.empty()) std::memmove(data_.get(), held.data(), held.size());
        begin_ = 0;
        end_ = held.size();
    }

    std::unique_ptr<char[]> data_;
    std::size_t capacity_ = 0;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
    std::size_t searched_ = 0;  // so many unread bytes are known to hold no newline
};

}  // namespace lend::detail
