#pragma once

#include <algorithm>
#include <cstddef>
#include <lend/base/result.hpp>
#include <lend/pool/core/option_names.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace lend::detail {

/// Reads `name=value` or `name: value`, again and again.
class OptionReader {
public:
    explicit OptionReader(std::string_view text) noexcept : rest_(text) {
        static_cast<void>(take(rest_, byte_order_mark));
    }

    [[nodiscard]] Result<void, std::string> read_into(PoolOptions& options) {
        if (rest_.find('\0') != rest_.npos)
            return fail(std::string("the text holds a NUL; save it as UTF-8"));
        std::string name;
        for (skip_gap(); !rest_.empty(); skip_gap()) {
            const std::string_view word = take_name();
            const auto is_it = [word](const OptionName& each) {
                return is_spelling_of(word, each.name);
            };
            const auto* const option = std::ranges::find_if(option_names, is_it);
            // It may be the rest of the last value, as in "1,000".
            if (option == option_names.end())
                return fail(("there is no option " + quoted(word.empty() ? take_word() : word))
                                .append(name.empty() ? "" : ", after ")
                                .append(name));
            name = option->name;
            if (!take_sign()) return fail((name + " needs a value, as in ").append(name) + "=...");

            const Result<std::string_view, const char*> value =
                take_value(std::holds_alternative<Duration PoolOptions::*>(option->field));
            if (!value) return fail(name + value.error());
            const std::optional<std::string_view> plain = in_plain_words(*value, name);
            const auto read = [&](auto field) { return read_option(*plain, options.*field); };
            const char* const wanted = plain ? std::visit(read, option->field) : "0 or unlimited";
            if (wanted != nullptr)
                return fail(name + " must be " + wanted + ", not " + quoted(*value));
            // A pool takes it as 1, but whoever types it is as likely to mean no limit.
            if (name == "maximum" && options.maximum < 1)
                return fail("maximum must be at least 1, not " + quoted(*value));
        }
        return {};
    }

private:
    [[nodiscard]] static std::string quoted(std::string_view text) {
        return '"' + escaped(text.substr(0, 60)) + (text.size() > 60 ? "...\"" : "\"");
    }

    /// A web page or a chat may have made a space one that does not break.
    void skip_spaces() noexcept {
        while (take(rest_, " ") || take(rest_, "\t") || take(rest_, "\xC2\xA0")) {
        }
    }

    /// A semicolon stands between two options, or at the start of a line, begins a comment.
    void skip_gap() noexcept {
        for (bool begins_line = is_at_start_;; is_at_start_ = false) {
            skip_spaces();
            if (rest_.starts_with('#') || rest_.starts_with("//") ||
                (begins_line && rest_.starts_with(';'))) {
                rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
            } else if (take(rest_, "\n") || take(rest_, "\r")) {
                begins_line = true;
            } else if (!take(rest_, ",") && !take(rest_, ";")) {
                is_at_start_ = false;
                return;
            }
        }
    }

    std::string_view take_up_to(std::string_view ends) noexcept {
        std::size_t size = 0;
        while (size < rest_.size() && ends.find(rest_[size]) == ends.npos &&
               !rest_.substr(size).starts_with("\xC2\xA0"))
            ++size;
        return std::exchange(rest_, rest_.substr(size)).substr(0, size);
    }

    std::string_view take_name() noexcept { return take_up_to(" \t\r\n,;#=:"); }
    std::string_view take_word() noexcept { return take_up_to(" \t\r\n,;#"); }

    [[nodiscard]] bool take_sign() noexcept {
        skip_spaces();
        return take(rest_, "=") || take(rest_, ":");
    }

    /// Whether the next word on this line is part of a value, and not the next option's name.
    [[nodiscard]] bool value_goes_on() const noexcept {
        OptionReader ahead = *this;
        ahead.skip_spaces();
        return !ahead.rest_.starts_with("//") && !ahead.take_name().empty() && !ahead.take_sign();
    }

    [[nodiscard]] Result<std::string_view, const char*> take_value(bool is_time) noexcept {
        const std::size_t before = rest_.size();
        skip_spaces();
        if (rest_.starts_with('"') || rest_.starts_with('\'')) {
            const std::size_t end = rest_.find_first_of(rest_[0] == '"' ? "\"\n" : "'\n", 1);
            if (end == rest_.npos || rest_[end] == '\n')
                return fail(" has a quote that is not closed");
            return std::exchange(rest_, rest_.substr(end + 1)).substr(1, end - 1);
        }
        if (rest_.size() < before && !value_goes_on()) return std::string_view();
        const std::string_view all = rest_;
        take_word();
        while (is_time && value_goes_on()) {
            skip_spaces();
            take_word();
        }
        return all.substr(0, all.size() - rest_.size());
    }

    std::string_view rest_;
    bool is_at_start_ = true;
};

}  // namespace lend::detail
