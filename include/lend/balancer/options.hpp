#pragma once

#include <lend/balancer/core/health_test.hpp>

namespace lend {

/// A pool's standing in a `Balancer`.
struct MemberOptions {
    int tier = 0;    // a higher one serves only while every lower one is down
    int weight = 1;  // its share of the load, beside the others of its tier
    /// `bool` or `Task<bool>` of a `Resource&`, run about once a second. False sets the pool aside.
    detail::balance::HealthTest healthy{};
};

}  // namespace lend
