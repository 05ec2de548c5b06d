#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <lend/base/support/random.hpp>
#include <lend/base/support/words.hpp>
#include <lend/io/network/lookup.hpp>
#include <lend/io/network/staggered.hpp>
#include <lend/postgres/connecting/conninfo.hpp>
#include <lend/postgres/connecting/set_up.hpp>
#include <lend/task/time_left.hpp>
#include <optional>
#include <string>
#include <vector>

// When it is polled, libpq blocks to look a host up and never gives up on a silent one. So lend
// looks hosts up and walks their list, and libpq connects to one address at a time.

namespace lend::detail::pq {

/// Why an address gave no connection.
struct Refusal {
    Refusal(pg::Error its_error, bool ends_walk = false) noexcept
        : error(std::move(its_error)), is_final(ends_walk) {}
    Refusal(Errc limit) : error(limit) {}

    pg::Error error;
    bool is_final = false;  // libpq would try no further host, as after a wrong password
};

using Connected = Result<Owned<PGconn>, Refusal>;

/// Each address is followed by this host, which cannot exist. Whether libpq goes on to it shows
/// whether libpq would go on to the next real one.
inline constexpr std::string_view nowhere = "/dev/null/lend";

/// libpq tells the SQLSTATE of a refused connection only inside its verbose text.
[[nodiscard]] inline Refusal refusal_of(const PGconn* connection) {
    std::string text = PQerrorMessage(connection);
    const bool has_gone_on = PQhost(connection) == nowhere;
    if (has_gone_on) text.erase(text.rfind('\n', text.find(nowhere)) + 1);
    std::string sqlstate = "08001";
    for (std::size_t at = 0; (at = text.find(":  ", at)) != std::string::npos;) {
        at += 3;
        const std::size_t end = text.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", at);
        if (end != at + 5 || text.compare(end, 2, ": ") != 0) continue;
        sqlstate = text.substr(at, 5);
        text.erase(at, 7);
    }
    for (std::size_t at = 0; (at = text.find("\nLOCATION:", at)) != std::string::npos;)
        text.erase(at, text.find('\n', at + 1) - at);
    return {Errors::with_state(sqlstate, text), !has_gone_on};
}

/// What a server said outranks another's being out of reach, and the last word outranks both.
[[nodiscard]] inline Refusal both_refusals(const Refusal& first, const Refusal& second) {
    const bool is_seconds = first.error.sqlstate() == "08001" ||
                            (second.is_final && second.error.sqlstate() != "08001");
    return {Errors::with_state((is_seconds ? second : first).error.sqlstate(),
                               first.error.message() + "; " + second.error.message()),
            first.is_final || second.is_final};
}

inline Task<Connected> connect_to_address(Conninfo target) {
    target.set("host", std::string(target["host"]) + ',' + std::string(nowhere));
    target.set("hostaddr", std::string(target["hostaddr"]) + ',');
    const auto start = [&target] { return target.start(); };
    pg::Result<Owned<PGconn>> started = co_await run_step(start);
    if (!started) co_return fail(started.error());
    PGconn* const connection = started->get();
    if (PQstatus(connection) == CONNECTION_BAD) co_return fail(refusal_of(connection));
    PQsetErrorVerbosity(connection, PQERRORS_VERBOSE);
    const pg::Result<bool> is_open = co_await poll_to_end(connection, PQconnectPoll, PQsocket);
    if (!is_open) co_return fail(is_open.error());
    PQsetErrorVerbosity(connection, PQERRORS_DEFAULT);
    if (!*is_open || PQsetnonblocking(connection, 1) != 0) co_return fail(refusal_of(connection));
    co_return std::move(*started);
}

inline void shuffle(std::vector<Conninfo>& targets) {
    Random random(entropy());
    for (std::size_t i = targets.size(); i > 1; --i)
        std::swap(targets[i - 1], targets[random.next() % i]);
}

/// `forever` unless the conninfo has one, and nothing if that is not a number.
[[nodiscard]] inline std::optional<Duration> connect_timeout(const Conninfo& conninfo) noexcept {
    std::string_view text = trimmed(conninfo["connect_timeout"]);
    if (text.empty()) return forever;
    if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
    int seconds = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return seconds > 0 ? std::chrono::seconds(seconds) : forever;
}

/// Tries `targets` in order. A silent one is joined by the next after its `connect_timeout`, or
/// with none after a second, or sooner if a limit would otherwise leave some untried.
inline Task<Connected> connect_to_first(std::vector<Conninfo> targets,
                                        Task<Connected> (*connect)(Conninfo)) {
    const Duration limit = connect_timeout(targets.front()).value_or(forever);
    const Duration time = co_await time_left();
    const Duration head_start = std::min<Duration>(
        limit != forever ? limit : std::chrono::seconds(1), time.to_chrono() / std::ssize(targets));
    const auto attempt = [&](std::size_t i) { return connect(targets[i]); };
    co_return co_await Staggered<Owned<PGconn>, Refusal>::run(targets.size(), head_start, attempt,
                                                              both_refusals);
}

inline Task<Connected> connect_to_address_in_time(Conninfo target) {
    const Duration limit = connect_timeout(target).value_or(forever);
    auto connected = co_await connect_to_address(target).within(limit);
    if (connected || connected.error().error.code() != Errc::timed_out) co_return connected;
    co_return fail(Errors::with_state("08001", "the server at \"" + escaped(target["host"]) +
                                                   "\" did not answer within connect_timeout"));
}

inline Task<Connected> connect_to_host(Conninfo target) {
    const bool is_random = target["load_balance_hosts"] == "random";
    if (is_random) target.set("load_balance_hosts", "disable");  // or `nowhere` could come first
    const std::string host(target["host"]);
    const bool is_local = host.empty() || host.starts_with('/') || host.starts_with('@');
    if (is_local || !target["hostaddr"].empty())
        co_return co_await connect_to_address_in_time(target);

    auto addresses = co_await Resolver::resolve(host);
    if (!addresses) {
        co_return fail(Errors::with_state("08001", "could not look up host \"" + escaped(host) +
                                                       "\": " + addresses.error().message()));
    }
    std::vector<Conninfo> targets;
    for (Address& address : *addresses) {
        std::array<char, NI_MAXHOST> text{};
        ::getnameinfo(address.get(), address.size, text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST);
        targets.emplace_back(target).set("hostaddr", text.data());
    }
    if (is_random) shuffle(targets);
    co_return co_await connect_to_first(std::move(targets), connect_to_address_in_time);
}

/// One conninfo for each host, in the order that libpq would try them.
[[nodiscard]] inline pg::Result<std::vector<Conninfo>> hosts_of(const Conninfo& conninfo) {
    const auto hosts = conninfo.list("host");
    const auto addresses = conninfo.list("hostaddr");
    const auto ports = conninfo.list("port");
    const std::size_t count = std::max({hosts.size(), addresses.size(), std::size_t{1}});
    const auto is_short = [count](const auto& list) {
        return !list.empty() && list.size() != count;
    };
    if (is_short(hosts) || is_short(addresses) || (ports.size() > 1 && is_short(ports)))
        return fail(
            Conninfo::malformed("its lists of hosts, addresses and ports differ in length"));

    if (!connect_timeout(conninfo))
        return fail(Conninfo::malformed("connect_timeout is not a number of seconds"));

    std::vector<Conninfo> targets(count, conninfo);
    for (std::size_t i = 0; i < count; ++i) {
        Conninfo& target = targets[i];
        target.set("host", hosts.empty() ? "" : hosts[i]);
        target.set("hostaddr", addresses.empty() ? "" : addresses[i]);
        target.set("port", ports.empty() ? "" : ports[i % ports.size()]);
        // These are what is left of a password whose @ or / was not escaped, so neither is quoted.
        const std::string_view host = target["host"];
        if (!host.starts_with('/') && host.find('@', 1) != host.npos)
            return fail(Conninfo::malformed("a host holds an @; in a URI's password, write %40"));
        if (target["port"].find_first_not_of("0123456789") != std::string_view::npos)
            return fail(
                Conninfo::malformed("a port is not a number; in a URI's password, write / as %2F"));
    }
    if (conninfo["load_balance_hosts"] == "random") shuffle(targets);
    return targets;
}

inline Task<pg::Result<Owned<PGconn>>> connect(std::string text) {
    const auto given = Conninfo::parse(text);
    if (!given) co_return fail(given.error());
    const auto complete = [&given] { return given->completed(); };
    const pg::Result<Conninfo> conninfo = co_await run_step(complete);
    if (!conninfo) co_return fail(conninfo.error());
    auto targets = hosts_of(*conninfo);
    if (!targets) co_return fail(targets.error());
    if ((*conninfo)["target_session_attrs"] == "prefer-standby") {
        const std::vector<Conninfo> any = *targets;
        for (Conninfo& target : *targets) target.set("target_session_attrs", "standby");
        for (const Conninfo& target : any)
            targets->emplace_back(target).set("target_session_attrs", "any");
    }
    Connected connected = co_await connect_to_first(std::move(*targets), connect_to_host);
    if (!connected) co_return fail(conninfo->without_secrets(connected.error().error));
    co_return std::move(*connected);
}

}  // namespace lend::detail::pq
