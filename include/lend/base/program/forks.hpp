#pragma once

#include <cstdint>
#include <lend/base/program/process_wide.hpp>

namespace lend::detail {

/// Remembers in which process it was made. A forked child has none of its parent's threads.
class Birthplace {
public:
    [[nodiscard]] bool is_inherited() const noexcept {
        return forks_ != process_wide<Forks>().count;
    }

private:
    struct Forks {
        static constexpr const char* singleton_name = "forks";
        void after_fork() noexcept { ++count; }

        std::uint64_t count = 0;
    };

    std::uint64_t forks_ = process_wide<Forks>().count;
};

}  // namespace lend::detail
