#pragma once

#include <array>
#include <cstddef>
#include <lend/postgres/error.hpp>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace lend::detail::pq {

class DateStyle;

/// What a command is sent for. Of a reset's commands only the last is the `reset`. A `boundary` is
/// a Sync between two requests. A statement that goes `alone` is sent outside pipeline mode.
enum class Part : unsigned char {
    other,
    reset,
    begin,
    prepare,
    statement,
    commit,
    alone,
    sync,
    boundary
};

enum class Fate : unsigned char { unanswered, done, failed, skipped };

/// What the statements of one request gave. One alone needs no vector.
class Results {
public:
    [[nodiscard]] std::size_t size() const noexcept { return first_ ? 1 + rest_.size() : 0; }

    [[nodiscard]] Owned<PGresult>& operator[](std::size_t index) noexcept {
        return index == 0 ? first_ : rest_[index - 1];
    }

    void add(Owned<PGresult> rows) {
        first_ ? rest_.push_back(std::move(rows)) : void(first_ = std::move(rows));
    }

    std::shared_ptr<const DateStyle> dates;  // null for ISO

private:
    Owned<PGresult> first_;
    std::vector<Owned<PGresult>> rest_;
};

/// What the server has said since it was last asked, up to the end of one request.
struct Answers {
    /// Of the latest command that was sent as `part`, but for those skipped after it had failed.
    [[nodiscard]] Fate& operator[](Part part) noexcept {
        return fates[static_cast<std::size_t>(part)];
    }

    std::array<Fate, static_cast<std::size_t>(Part::boundary) + 1> fates{};
    std::vector<Fate> prepares;      // of each
    Results rows;                    // of the statements that were done
    std::optional<pg::Error> error;  // the latest
    bool is_whole = false;           // the request's last Sync has been answered too
};

}  // namespace lend::detail::pq
