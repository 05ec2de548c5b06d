// What one caller of the get-set workloads asks of Redis.
#pragma once

#include <string>
#include <string_view>

namespace bench {

/// It sets a key of its own to a new value and gets it, in turn. Every other caller sets twice at
/// first, so that GET and SET are mixed at any moment.
class GetSet {
public:
    explicit GetSet(int caller) : key("key:" + std::to_string(caller)), step_(-1 - caller % 2) {}

    /// Moves on to the next command. True if that is a SET.
    bool next() {
        ++step_;
        sets_ = step_ <= 0 || step_ % 2 == 0;
        if (sets_) value = "value:" + std::to_string(step_);
        return sets_;
    }

    [[nodiscard]] bool is_right(std::string_view reply) const {
        return reply == (sets_ ? "OK" : std::string_view(value));
    }

    const std::string key;
    std::string value;

private:
    long step_;
    bool sets_ = false;
};

}  // namespace bench
