#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <lend/base/support/function.hpp>
#include <lend/base/support/value_traits.hpp>
#include <lend/redis/protocol/reader.hpp>
#include <lend/task/chain/fragile.hpp>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace lend::detail::resp {

template <class T>
concept Word =
    Number<T> || ByteRange<T> ||
    (std::convertible_to<const T&, std::string_view> && !std::same_as<T, std::nullptr_t>);

/// A range stands for its words, as the keys of an MGET do.
template <class T>
concept Argument =
    Word<T> || (std::ranges::forward_range<const T> && Word<std::ranges::range_value_t<const T>>);

template <class T>
concept GivenArgument = Argument<std::remove_cvref_t<T>>;

/// A command as it is sent: an array of strings, each led by its length. So no word can be taken
/// for more than one.
class Command {
public:
    /// Its words, one at a time.
    class Words {
    public:
        explicit Words(std::string_view bytes) noexcept : rest_(bytes) { take_number(); }

        [[nodiscard]] bool empty() const noexcept { return rest_.empty(); }

        /// Empty after the last.
        std::string_view next() noexcept {
            if (empty()) return {};
            const std::size_t size = take_number();
            return std::exchange(rest_, rest_.substr(size + 2)).substr(0, size);
        }

    private:
        std::size_t take_number() noexcept {
            std::size_t number = 0;
            const char* const last = rest_.data() + rest_.size();
            rest_ = {std::from_chars(rest_.data() + 1, last, number).ptr + 2, last};
            return number;
        }

        std::string_view rest_;
    };

    /// `Given` is what forwarding references have deduced.
    template <GivenArgument... Given>
    [[nodiscard]] static redis::Result<Command> of(
        const std::remove_reference_t<Given>&... arguments) {
        refuse_fragile_arguments<Given...>();
        std::size_t count = 0;
        std::size_t size = 0;
        const char* refusal = nullptr;
        const auto measure = [&](std::string_view word) {
            ++count;
            size += word.size() + framing;
            if (word.size() > largest_string || size > 2 * largest_string)
                refusal = "the command is past the limit of 512 MiB for a word, or 1 GiB in all";
        };
        if (!(for_each_word(arguments, measure) && ...))
            return fail(redis::Error("a word of the command is a null pointer"));
        if (refusal != nullptr) return fail(Errors::with_code(Errc::too_large, refusal));
        if (count == 0) return fail(redis::Error("the command has no words"));

        Command command;
        command.bytes_.resize(size + framing);
        char* end = write_number(command.bytes_.data(), '*', count);
        const auto write = [&end](std::string_view word) {
            end = write_number(end, '$', word.size());
            end = end_line(end + word.copy(end, word.size()));
        };
        (for_each_word(arguments, write), ...);
        command.bytes_.resize(static_cast<std::size_t>(end - command.bytes_.data()));
        return command;
    }

    [[nodiscard]] std::string_view bytes() const noexcept { return bytes_; }
    [[nodiscard]] Words words() const noexcept { return Words(bytes_); }

private:
    static constexpr std::size_t most_digits = 10;
    static constexpr std::size_t framing = most_digits + 5;

    Command() = default;

    /// False at a null pointer.
    template <Argument T, std::invocable<std::string_view> Use>
    static bool for_each_word(const T& argument, Use& use) {
        if constexpr (Number<T>) {
            std::array<char, 64> text;  // NOLINT(*-member-init): filled by the next line
            use({text.data(), std::to_chars(text.begin(), text.end(), argument).ptr});
        } else if constexpr (ByteRange<T>) {
            use(text_in_bytes(argument));
        } else if constexpr (Word<T>) {
            if (std::is_pointer_v<T> && is_unset(argument)) return false;
            use(std::string_view(argument));
        } else {
            for (const auto& word : argument) {
                if (!for_each_word(word, use)) return false;
            }
        }
        return true;
    }

    static char* write_number(char* to, char type, std::size_t number) noexcept {
        *to++ = type;
        return end_line(std::to_chars(to, to + most_digits, number).ptr);
    }

    static char* end_line(char* to) noexcept { return to + std::string_view("\r\n").copy(to, 2); }

    std::string bytes_;
};

}  // namespace lend::detail::resp
