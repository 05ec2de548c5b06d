#include <lend/base/containers/index_set.hpp>

#include <random>
#include <set>

#include "support/catch.hpp"

namespace lend::test::index_set_rules {

TEST_CASE("an index set knows its lowest and highest member") {
    const std::ptrdiff_t bound = GENERATE(1, 64, 65, 4096, 65536);
    detail::IndexSet set(bound);
    std::set<std::ptrdiff_t> model;
    std::minstd_rand random(1);
    for (int step = 0; step < 2000; ++step) {
        const bool adds = model.empty() || random() % 2 == 0;
        const auto drawn = static_cast<std::ptrdiff_t>(random()) % bound;
        const std::ptrdiff_t index = adds            ? drawn
                                     : step % 2 == 0 ? *model.begin()
                                                     : *model.rbegin();
        set.set(index, adds);
        if (adds) model.insert(index);
        if (!adds) model.erase(index);
        REQUIRE(set.lowest().value_or(-1) == (model.empty() ? -1 : *model.begin()));
        REQUIRE(set.highest().value_or(-1) == (model.empty() ? -1 : *model.rbegin()));
    }
}

}  // namespace lend::test::index_set_rules
