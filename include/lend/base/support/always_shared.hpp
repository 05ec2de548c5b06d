#pragma once

#include <memory>
#include <utility>

namespace lend::detail {

/// A `shared_ptr` that a move copies, so that a handle which was moved from still works.
template <class T>
class AlwaysShared : public std::shared_ptr<T> {
public:
    explicit AlwaysShared(std::shared_ptr<T> state) noexcept
        : std::shared_ptr<T>(std::move(state)) {}
    AlwaysShared(const AlwaysShared&) = default;
    AlwaysShared& operator=(const AlwaysShared&) = default;
    ~AlwaysShared() = default;
};

}  // namespace lend::detail
