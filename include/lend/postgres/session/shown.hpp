#pragma once

#include <cstddef>
#include <lend/postgres/rows.hpp>
#include <lend/postgres/session/answers.hpp>
#include <tuple>
#include <utility>
#include <vector>

// What the caller of a query or a batch is given for its results.

namespace lend::detail::pq {

struct AsNothing {
    void operator()(const Results&) const noexcept {}
};

struct AsRows {
    pg::Rows operator()(Results&& results) const noexcept { return of(results, 0); }

    [[nodiscard]] static pg::Rows of(Results& results, std::size_t index) noexcept {
        return of(std::move(results[index]), results.dates);
    }

    [[nodiscard]] static pg::Rows of(Owned<PGresult> rows,
                                     std::shared_ptr<const DateStyle> dates) noexcept {
        return {std::move(rows), std::move(dates)};
    }
};

template <class>
using RowsOf = pg::Rows;

template <std::size_t Count>
struct AsTuple {
    auto operator()(Results&& results) const noexcept {
        return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
            return std::tuple(AsRows::of(results, Index)...);
        }(std::make_index_sequence<Count>());
    }
};

struct AsVector {
    std::vector<pg::Rows> operator()(Results&& results) const {
        std::vector<pg::Rows> all;
        const std::size_t count = results.size();
        all.reserve(count);
        for (std::size_t i = 0; i < count; ++i) all.push_back(AsRows::of(results, i));
        return all;
    }
};

}  // namespace lend::detail::pq
