#include <lend/sync/core/permit_queue.hpp>

#include "support/catch.hpp"

namespace lend::test::permit_queue_rules {

struct Request : detail::Link<>, detail::Sequenced {
    Request(std::uint64_t ticket, std::ptrdiff_t wanted) : permits(wanted) { sequence = ticket; }

    std::ptrdiff_t permits;
};

TEST_CASE("a permit queue serves only its oldest waiter and lets no newcomer pass") {
    detail::PermitQueue<Request> queue(2);
    Request large(1, 3);
    Request small(2, 1);
    CHECK(queue.can_take(2));
    CHECK_FALSE(queue.can_take(3));
    queue.enqueue(large);
    queue.enqueue(small);
    CHECK_FALSE(queue.can_take(1));
    CHECK(queue.serve() == nullptr);

    queue.release(1);
    CHECK(queue.serve() == &large);
    CHECK(queue.serve() == nullptr);
    queue.release(2);
    CHECK(queue.serve() == &small);
    CHECK(queue.available() == 1);
    CHECK(queue.can_take(1));
}

TEST_CASE("a waiter who leaves a permit queue comes back to its old place") {
    detail::PermitQueue<Request> queue;
    Request first(1, 1);
    Request second(2, 1);
    Request third(3, 1);
    for (Request* request : {&first, &second, &third}) queue.enqueue(*request);
    queue.remove(second);
    CHECK(queue.is_among_first(third, 2));
    queue.requeue(second);
    CHECK_FALSE(queue.is_among_first(third, 2));
    CHECK(queue.at(1) == &second);
    CHECK(queue.at(3) == nullptr);

    queue.release(3);
    for (Request* request : {&first, &second, &third}) CHECK(queue.serve() == request);
}

struct Single : detail::Link<>, detail::Sequenced {
    static constexpr std::ptrdiff_t permits = 1;
};

TEST_CASE("the oldest waiter can leave with no permit being counted") {
    detail::PermitQueue<Single> queue;
    Single waiter;
    queue.enqueue(waiter);
    CHECK(&queue.pop_oldest() == &waiter);
    CHECK(!queue.has_waiters());
    CHECK(queue.available() == 0);
}

}  // namespace lend::test::permit_queue_rules
