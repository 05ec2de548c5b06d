#pragma once

namespace lend {

/// A pool's standing in a `Balancer`.
struct MemberOptions {
    int tier = 0;    // a higher one serves only while every lower one is down
    int weight = 1;  // its share of the load, beside the others of its tier
};

}  // namespace lend
