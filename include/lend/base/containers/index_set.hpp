#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace lend::detail {

/// A set of the numbers below a bound, which finds its lowest and its highest without a scan. Only
/// making one allocates. It is a bit for each number, under a bit for each word of those.
class IndexSet {
public:
    explicit IndexSet(std::ptrdiff_t bound)
        : words_(static_cast<std::size_t>(bound) / width + 1), used_(words_.size() / width + 1) {}

    void set(std::ptrdiff_t index, bool is_member) noexcept {
        const auto place = static_cast<std::size_t>(index);
        set_bit(words_, place, is_member);
        set_bit(used_, place / width, words_[place / width] != 0);
    }

    [[nodiscard]] std::optional<std::ptrdiff_t> lowest() const noexcept {
        for (std::size_t i = 0; i < used_.size(); ++i) {
            if (used_[i] != 0) return descend(i, [](Word word) { return std::countr_zero(word); });
        }
        return std::nullopt;
    }

    [[nodiscard]] std::optional<std::ptrdiff_t> highest() const noexcept {
        for (std::size_t i = used_.size(); i-- > 0;) {
            if (used_[i] != 0)
                return descend(i, [](Word word) { return 63 - std::countl_zero(word); });
        }
        return std::nullopt;
    }

private:
    using Word = std::uint64_t;
    static constexpr std::size_t width = 64;

    static void set_bit(std::vector<Word>& words, std::size_t place, bool value) noexcept {
        const Word bit = Word{1} << place % width;
        Word& word = words[place / width];
        word = value ? word | bit : word & ~bit;
    }

    [[nodiscard]] std::ptrdiff_t descend(std::size_t top, int (*pick)(Word)) const noexcept {
        const std::size_t word = top * width + static_cast<std::size_t>(pick(used_[top]));
        return static_cast<std::ptrdiff_t>(word * width) + pick(words_[word]);
    }

    std::vector<Word> words_;
    std::vector<Word> used_;
};

}  // namespace lend::detail
