#include <algorithm>
#include <lend/base/containers/ordered_list.hpp>
#include <random>
#include <vector>

#include "support/catch.hpp"

namespace lend::test::ordered_list_rules {

struct Item : detail::Link<>, detail::Sequenced {};

TEST_CASE("an ordered list agrees with a sorted vector under random changes") {
    std::mt19937 random(GENERATE(1U, 2U, 3U));
    std::vector<Item> items(200);
    for (std::size_t i = 0; i < items.size(); ++i) items[i].sequence = i;
    detail::OrderedList<Item> list;
    std::vector<Item*> model;
    const auto step = [&]() -> bool {
        Item& item = items[random() % items.size()];
        const auto place = std::lower_bound(model.begin(), model.end(), &item);
        if (place == model.end() || *place != &item) {
            model.insert(place, &item);
            list.insert(item);
        } else if (const auto way = random() % 3; way == 0) {
            model.erase(place);
            list.remove(item);
        } else {
            const auto end = way == 1 ? model.begin() : model.end() - 1;
            if (&(way == 1 ? list.front() : list.back()) != *end) return false;
            way == 1 ? void(list.pop_front()) : list.remove(list.back());
            model.erase(end);
        }
        const auto position = random() % (model.size() + 1);
        return list.size() == std::ssize(model) &&
               list.at(static_cast<std::ptrdiff_t>(position)) ==
                   (position < model.size() ? model[position] : nullptr);
    };
    int steps = 0;
    while (steps < 20'000 && step()) ++steps;
    REQUIRE(steps == 20'000);
    for (Item* const item : model) CHECK(&list.pop_front() == item);
}

}  // namespace lend::test::ordered_list_rules
