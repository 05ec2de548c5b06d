#pragma once

#include <lend/redis/protocol/command.hpp>
#include <string_view>

namespace lend::detail::resp {

/// What a command does to its connection. A pipeline takes only those that do nothing.
enum class Effect : unsigned char {
    none,
    blocks,
    begins_multi,
    ends_multi,  // and any WATCH
    watches,
    unwatches,
    alters,      // for good: its database, its user or a setting
    takes_over,  // the server may send what nobody has asked for
    unreadable,  // no reply would come, or none that can be read
};

/// For the words that follow XREAD or XREADGROUP. A group or a key may be called "block" too.
[[nodiscard]] inline bool reads_with_block(Command::Words words) noexcept {
    while (!words.empty()) {
        const std::string_view word = words.next();
        if (is_one_of(word, {"block", "streams"})) return same_but_for_case(word, "block");
        if (same_but_for_case(word, "group")) words.next(), words.next();
    }
    return false;
}

[[nodiscard]] inline Effect effect_of_client(Command::Words words) noexcept {
    const std::string_view what = words.next();
    if (same_but_for_case(what, "reply"))
        return same_but_for_case(words.next(), "on") ? Effect::none : Effect::unreadable;
    return is_one_of(what, {"id", "info", "list", "getname", "getredir", "trackinginfo", "kill",
                            "pause", "unpause", "unblock", "help"})
               ? Effect::none
               : Effect::alters;
}

[[nodiscard]] inline Effect effect_of(const Command& command) noexcept {
    Command::Words words = command.words();
    const std::string_view name = words.next();
    const auto is = [name](std::initializer_list<std::string_view> names) {
        return is_one_of(name, names);
    };
    if (name.size() < 4) return Effect::none;  // GET and SET
    if (is({"multi"})) return Effect::begins_multi;
    if (is({"exec", "discard"})) return Effect::ends_multi;
    if (is({"watch"})) return Effect::watches;
    if (is({"unwatch"})) return Effect::unwatches;
    if (is({"blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop",
            "wait", "waitaof"}) ||
        (is({"xread", "xreadgroup"}) && reads_with_block(words)))
        return Effect::blocks;
    if (is({"select", "auth", "reset", "readonly", "readwrite", "asking"})) return Effect::alters;
    if (is({"subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe",
            "monitor", "quit"}))
        return Effect::takes_over;
    if (is({"sync", "psync", "replconf"})) return Effect::unreadable;
    if (is({"hello"})) return words.next() == "3" ? Effect::unreadable : Effect::alters;
    if (is({"script"}) && same_but_for_case(words.next(), "debug")) return Effect::takes_over;
    return is({"client"}) ? effect_of_client(words) : Effect::none;
}

/// For a command that has an effect, whose name is therefore no secret.
[[nodiscard]] inline std::string name_of(const Command& command) {
    return std::string(command.words().next());
}

}  // namespace lend::detail::resp
