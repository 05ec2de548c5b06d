#pragma once

#include <bit>
#include <cstddef>
#include <lend/base/errc.hpp>
#include <lend/base/platform/lock.hpp>
#include <string>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

namespace lend::detail {

/// Error codes with a text of their own, such as a program's name. A code holds an errno, which it
/// compares equal to, and the number of its text.
///
/// Nothing tells when the last copy of a code is gone, so a text stays for good and never changes.
/// Once the texts fill their 16 MiB, a code with a new one has its errno's instead.
class ProcessCategory final : public std::error_category {
public:
    static constexpr const char* singleton_name = "lend.process";

    [[nodiscard]] const char* name() const noexcept override { return singleton_name; }

    [[nodiscard]] std::string message(int value) const override {
        const Guard guard(lock_);
        const auto number = static_cast<std::size_t>(value / errnos);
        return number - 1 < texts_.size() ? *texts_[number - 1]
                                          : default_error_condition(value).message();
    }

    [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
        return {value % errnos, std::generic_category()};
    }

    [[nodiscard]] std::error_code make(int error, std::string text) {
        if (text.size() > longest_text) text = text.substr(0, longest_text) + "...";
        const Guard guard(lock_);
        auto found = numbers_.find(text);
        if (found == numbers_.end()) {
            const std::size_t cost = text.size() + 128;  // with its entries
            if (used_ + cost > room) return {error, *this};
            texts_.reserve(std::bit_ceil(texts_.size() + 1));
            found = numbers_.emplace(std::move(text), static_cast<int>(texts_.size()) + 1).first;
            texts_.push_back(&found->first);
            used_ += cost;
        }
        return {found->second * errnos + error, *this};
    }

private:
    static constexpr int errnos = 1024;
    static constexpr std::size_t longest_text = 8192;
    static constexpr std::size_t room = std::size_t{16} << 20;

    mutable Lock lock_;  // guards all below
    std::unordered_map<std::string, int> numbers_;
    std::vector<const std::string*> texts_;
    std::size_t used_ = 0;
};

[[nodiscard]] inline std::error_code process_error(std::errc kind, std::string text) {
    return process_wide<ProcessCategory>().make(static_cast<int>(kind), std::move(text));
}

}  // namespace lend::detail
