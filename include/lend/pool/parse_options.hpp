#pragma once

#include <lend/pool/core/option_reader.hpp>
#include <lend/pool/core/validation.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace lend {

/// `base`, with the options that `text` sets, as in "maximum=8 acquire_timeout=2s". An error names
/// the option that is unknown, or whose value is malformed or would be refused by a pool.
[[nodiscard]] inline Result<PoolOptions, std::string> parse_options(std::string_view text,
                                                                    PoolOptions base = {}) {
    if (auto read = detail::OptionReader(text).read_into(base); !read)
        return fail(std::move(read).error());
    try {
        return detail::validated(std::move(base), {.has_reset = true});
    } catch (const std::invalid_argument& refusal) {
        const std::string_view words = refusal.what();
        return fail(std::string(words.substr(words.find("::") + 2)));
    }
}

/// For `std::getenv`, which gives null for a variable that is not set.
[[nodiscard]] inline Result<PoolOptions, std::string> parse_options(const char* text,
                                                                    PoolOptions base = {}) {
    return parse_options(std::string_view(text != nullptr ? text : ""), std::move(base));
}

}  // namespace lend
