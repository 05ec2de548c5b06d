#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <lend/base/support/random.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lend::detail {

/// The one point through which every choice of a simulation goes. It has three drivers: a seed; a
/// path that is replayed; and a path that `advance` walks through every possibility, depth first.
/// Past the end of its path, and with seed 0, it always takes the first candidate.
class Chooser {
public:
    [[nodiscard]] static Chooser seeded(std::uint64_t seed) noexcept {
        return Chooser(seed, false);
    }
    [[nodiscard]] static Chooser exhaustive() noexcept { return Chooser(0, true); }

    /// Takes what `name` gave, with or without the rest of the line that a failure printed.
    [[nodiscard]] static Chooser replaying(std::string_view line) {
        std::string_view text = line.substr(line.rfind('=') + 1);
        text = text.substr(0, text.find_last_not_of(" \t\r\n\"'") + 1);
        while (!text.empty() &&
               std::string_view(" \t\"'").find(text[0]) != std::string_view::npos) {
            text.remove_prefix(1);
        }
        const auto refusal = [line] {
            return std::invalid_argument("lend: \"" + std::string(line) +
                                         "\" names no schedule; write seed.7 or path.1.0.2");
        };
        Chooser chooser = exhaustive();
        const char* const end = text.data() + text.size();
        if (!text.starts_with("seed.") && !text.starts_with("path")) throw refusal();
        for (const char* place = text.data() + 4; place != end;) {
            std::uint64_t number = 0;
            const auto parsed = std::from_chars(place + 1, end, number);
            if (*place != '.' || parsed.ec != std::errc()) throw refusal();
            if (text[0] == 's' && parsed.ptr != end) throw refusal();
            if (text[0] == 's') return seeded(number);
            chooser.path_.push_back({number, 0});
            place = parsed.ptr;
        }
        return chooser;
    }

    [[nodiscard]] std::uint64_t seed() const noexcept { return seed_; }
    /// Whether the answer can be anything but 0, so that the candidates are worth counting.
    [[nodiscard]] bool varies() const noexcept { return records_ || seed_ != 0; }
    /// Whether the run made other choices than the one that gave the path.
    [[nodiscard]] bool strayed() const noexcept { return strayed_ || depth_ < path_.size(); }

    [[nodiscard]] std::size_t choose(std::size_t count) noexcept {
        if (count < 2 || !varies()) return 0;
        if (!records_) return random_.next() % count;
        if (depth_ == path_.size()) path_.push_back({0, count});
        const Choice& choice = path_[depth_++];
        strayed_ =
            strayed_ || choice.taken >= count || (choice.count != 0 && choice.count != count);
        return strayed_ ? 0 : choice.taken;
    }

    /// Moves on to the next path. False once there is none.
    [[nodiscard]] bool advance() noexcept {
        while (!path_.empty() && ++path_.back().taken >= path_.back().count) path_.pop_back();
        depth_ = 0;
        return !path_.empty();
    }

    [[nodiscard]] std::string name() const {
        if (!records_) return "seed." + std::to_string(seed_);
        std::size_t length = path_.size();
        while (length > 0 && path_[length - 1].taken == 0) --length;
        std::string text = "path";
        for (std::size_t i = 0; i < length; ++i) text += '.' + std::to_string(path_[i].taken);
        return text;
    }

private:
    struct Choice {
        std::size_t taken;
        std::size_t count;  // 0 where it is not known
    };

    Chooser(std::uint64_t seed, bool records) noexcept
        : random_(seed), seed_(seed), records_(records) {}

    std::vector<Choice> path_;
    std::size_t depth_ = 0;
    Random random_;
    std::uint64_t seed_;
    bool records_;
    bool strayed_ = false;
};

}  // namespace lend::detail
