// The input is a script: bytes arrive in chunks of any size, between reads of any kind and limit.
// After each step the readers must agree with a reference that keeps its bytes in one string.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <lend/io/stream/frames.hpp>
#include <lend/io/stream/input_buffer.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace {

using Message = std::optional<lend::Result<std::string>>;

void require(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "broken: %s\n", rule);
    std::abort();
}

bool same(const Message& a, const Message& b) {
    if (!a || !b) return !a && !b;
    if (*a && *b) return **a == **b;
    return !*a && !*b && a->error() == b->error();
}

Message reference_line(std::string& bytes, std::size_t limit) {
    const std::size_t newline = bytes.find('\n');
    std::string line = bytes.substr(0, newline);
    if (line.ends_with('\r')) line.pop_back();
    if (line.size() > limit) return lend::fail(lend::Errc::too_large);
    if (newline == std::string::npos) return std::nullopt;
    bytes.erase(0, newline + 1);
    return line;
}

Message reference_frame(std::string& bytes, std::size_t limit, const std::string& region) {
    if (bytes.size() < 4) return std::nullopt;
    const auto byte = [&](std::size_t i) -> std::size_t { return std::uint8_t(bytes[i]); };
    const std::size_t size = ((byte(0) % 128 * 256 + byte(1)) * 256 + byte(2)) * 256 + byte(3);
    if (size > limit) return lend::fail(lend::Errc::too_large);
    if (byte(0) >= 128) {
        if (size > region.size()) return lend::fail(std::errc::bad_message);
        bytes.erase(0, 4);
        return region.substr(0, size);
    }
    if (bytes.size() < 4 + size) return std::nullopt;
    std::string payload = bytes.substr(4, size);
    bytes.erase(0, 4 + size);
    return payload;
}

class Script {
public:
    Script(const std::uint8_t* data, std::size_t size) : data_(data, size) {}

    void play() {
        while (data_.remaining_bytes() > 0) {
            step();
            require(input_.view() == held_, "the unread bytes are the reference's");
        }
    }

private:
    void step() {
        switch (data_.ConsumeIntegralInRange(0, 8)) {
            case 0:
                wire_ += data_.ConsumeRandomLengthString(16);
                break;
            case 1:
                wire_ += long_text();
                break;
            case 2:
                wire_ += lend::detail::make_frame(long_text(), region_);
                break;
            case 3:
                deliver(number());
                break;
            case 4: {
                const std::size_t limit = number();
                require(same(input_.take_line(limit), reference_line(held_, limit)), "lines agree");
                break;
            }
            case 5: {
                const std::size_t limit = number();
                require(same(lend::detail::take_frame(input_, limit, region_),
                             reference_frame(held_, limit, region_)),
                        "frames agree");
                break;
            }
            case 6: {
                const std::size_t count = std::min(number(), held_.size());
                require(input_.take({count}) == held_.substr(0, count), "exact reads agree");
                held_.erase(0, count);
                break;
            }
            case 7:
                wire_ += data_.PickValueInArray({"\n", "\r\n", "\r", "ab\n"});
                break;
            default:
                round_trip(long_text());
        }
    }

    /// Mostly small, but of every magnitude up to no limit at all.
    std::size_t number() {
        const int bits = data_.PickValueInArray({2, 4, 8, 13, 19, 64});
        return bits == 64 ? SIZE_MAX : data_.ConsumeIntegralInRange<std::size_t>(0, 1U << bits);
    }

    /// Long enough to make the buffer move, grow and be given up.
    std::string long_text() {
        std::string text(std::min(number(), allowance_), data_.ConsumeIntegral<char>());
        allowance_ -= text.size();
        // Marks, so that bytes in the wrong place show.
        for (std::size_t i = 60; i < text.size(); i += 61)
            text[i] = static_cast<char>('a' + i % 26);
        return text;
    }

    void deliver(std::size_t count) {
        while (count > 0 && !wire_.empty()) {
            const std::span<char> room = input_.room();
            require(!room.empty(), "there is always room");
            const std::size_t copied = wire_.copy(room.data(), std::min(count, room.size()));
            input_.arrived(copied);
            held_.append(wire_, 0, copied);
            wire_.erase(0, copied);
            count -= copied;
        }
    }

    static void round_trip(const std::string& payload) {
        std::string region(5000, '\0');
        std::string frame = lend::detail::make_frame(payload, region);
        require(same(reference_frame(frame, SIZE_MAX, region), payload) && frame.empty(),
                "a frame holds its payload");
    }

    FuzzedDataProvider data_;
    // Few scripts may send much, or the fuzzer would spend its time on copying.
    std::size_t allowance_ = data_.ConsumeIntegral<std::uint8_t>() == 0x5a ? 300'000 : 10'000;
    std::string region_ = std::string(5000, 'r');
    std::string wire_;  // sent, and not arrived yet
    std::string held_;  // the reference's buffer
    lend::detail::InputBuffer input_;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    Script(data, size).play();
    return 0;
}
