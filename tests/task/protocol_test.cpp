// What each wrapper keeps of the optional parts of a wait.

#include "support/simulate.hpp"

namespace lend::test::protocol_rules {

using namespace detail;

template <class D>
using OperationOf = typename D::Operation;

using Acquiring = decltype(std::declval<Pool<int>>().acquire());
using Working = decltype(std::declval<Pool<int>>().with(std::declval<void (*)(int&)>()));

template <class D, class Operation = OperationOf<D>>
constexpr bool offers_all =
    Borrowing<D> && ThreadWaitable<D> && Queued<Operation> && Revocable<Operation> &&
    ForetellsThrow<Operation> && FindsHome<Operation> && ExplainsTimeout<Operation>;

TEST_CASE("a limit on an acquire keeps all that it offers") {
    STATIC_REQUIRE(offers_all<Acquiring>);
    STATIC_REQUIRE(offers_all<decltype(std::declval<Acquiring>().within(1s))>);
    STATIC_REQUIRE(offers_all<decltype(std::declval<Acquiring>().cancel_on(std::stop_token()))>);
}

TEST_CASE("a token takes the shortcut away, since it may have been stopped") {
    STATIC_REQUIRE(HasShortcut<decltype(std::declval<Acquiring>().within(1s))>);
    STATIC_REQUIRE(!HasShortcut<decltype(std::declval<Acquiring>().cancel_on(std::stop_token()))>);
}

TEST_CASE("with still finds its home under a modifier, and a thread can wait for it") {
    STATIC_REQUIRE(FindsHome<OperationOf<Timed<Stoppable<Working>>>>);
    STATIC_REQUIRE(FindsHome<OperationOf<Shield<Working>>>);
    STATIC_REQUIRE(ThreadWaitable<Timed<Stoppable<Working>>>);
}

TEST_CASE("a grant can be taken back through on and the modifiers, but not through a shield") {
    STATIC_REQUIRE(Revocable<OperationOf<Timed<Stoppable<On<Acquiring>>>>>);
    STATIC_REQUIRE(!Revocable<OperationOf<Shield<Acquiring>>>);
    STATIC_REQUIRE(Shielded<OperationOf<Shield<Acquiring>>>);
}

}  // namespace lend::test::protocol_rules
