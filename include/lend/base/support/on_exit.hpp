#pragma once

#include <lend/base/config.hpp>
#include <utility>

namespace lend::detail {

/// Calls `f` however its scope ends: by returning, by an exception, or by cancellation.
template <class F>
class [[nodiscard]] OnExit : Pinned {
public:
    explicit OnExit(F f) noexcept : f_(std::move(f)) {}
    ~OnExit() { f_(); }

private:
    F f_;
};

}  // namespace lend::detail
