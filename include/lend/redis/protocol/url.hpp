#pragma once

#include <algorithm>
#include <cstddef>
#include <lend/base/support/words.hpp>
#include <lend/io/network/address.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail::resp {

/// Where a server is, and how to log in. No error quotes a URL, any part of which may be a password
/// that stands in the wrong place.
class Url {
public:
    /// Throws `std::invalid_argument` naming the part that is wrong.
    explicit Url(std::string_view text) {
        text = trimmed(text);
        if (text.size() >= 2 && text.front() == text.back() &&
            is_one_of(text.substr(0, 1), {"\"", "'"}))
            text = trimmed(text.substr(1, text.size() - 2));
        if (text.empty()) refuse("is empty");
        if (text.size() > longest) refuse("is past the limit of 64 KiB");

        const bool is_local = take_scheme(text);
        // People leave @, / and ? in a password as they are, be it before the host or in the query.
        std::string_view place = text.substr(0, start_of_query(text));
        text.remove_prefix(std::min(place.size() + 1, text.size()));
        const std::size_t at = !is_local                ? place.rfind('@')
                               : place.starts_with('/') ? place.npos
                                                        : place.rfind("@/");
        if (at != place.npos) {
            take_login(place.substr(0, at));
            place.remove_prefix(at + 1);
        }
        if (const std::size_t mark = place.find('?'); mark != place.npos) {
            take_parameter(place.substr(mark + 1));
            place = place.substr(0, mark);
        }
        is_local ? take_path(place) : take_server(place);
        while (!text.empty()) take_parameter(take_until(text, '&'));
    }

    bool is_tls = false;
    std::string host;
    int port = 6379;
    std::string path;  // of a Unix socket, in place of those
    std::string user;
    std::string password;
    int database = 0;

private:
    static constexpr std::size_t longest = std::size_t{64} << 10;

    [[noreturn]] static void refuse(const std::string& why) {
        throw std::invalid_argument("lend: the Redis URL " + why);
    }

    /// The first ? that a name and a = follow.
    [[nodiscard]] static std::size_t start_of_query(std::string_view text) noexcept {
        const auto is_of_name = [](char letter) {
            return letter == '_' || (lower(letter) >= 'a' && lower(letter) <= 'z');
        };
        for (std::size_t mark = text.find('?'); mark != text.npos;
             mark = text.find('?', mark + 1)) {
            const std::string_view rest = text.substr(mark + 1);
            const auto end = std::ranges::find_if_not(rest, is_of_name);
            if (end != rest.begin() && end != rest.end() && *end == '=') return mark;
        }
        return text.npos;
    }

    /// A % that begins no escape stands for itself.
    [[nodiscard]] static std::string decoded(std::string_view text) {
        std::string plain;
        for (std::size_t i = 0; i < text.size(); ++i) {
            unsigned char byte = 0;
            const char* const digits = text.data() + i + 1;
            const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                                   std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
            plain += is_escape ? static_cast<char>(byte) : text[i];
            if (is_escape) i += 2;
        }
        return plain;
    }

    /// True for a Unix socket.
    bool take_scheme(std::string_view& text) {
        const std::size_t end = text.find("://");
        if (end == text.npos) {
            if (is_one_of(text.substr(0, text.find('/')), {"redis:", "rediss:", "unix:"}))
                refuse("needs two slashes after its scheme");
            return text.starts_with('/');
        }
        const std::string_view scheme = std::exchange(text, text.substr(end + 3)).substr(0, end);
        is_tls = is_one_of(scheme, {"rediss", "valkeys"});
        if (is_tls || is_one_of(scheme, {"redis", "valkey", "tcp"})) return false;
        if (same_but_for_case(scheme, "unix")) return true;
        refuse("must begin with redis://, rediss:// or unix://");
    }

    /// One word alone is the password, as for redis-cli.
    void take_login(std::string_view login) {
        if (login.find(':') != login.npos) user = decoded(take_until(login, ':'));
        password = decoded(login);
    }

    void take_path(std::string_view place) {
        path = decoded(place);
        if (path.empty()) refuse("has no path");
    }

    void take_server(std::string_view place) {
        std::string_view server = take_until(place, '/');
        const std::size_t colon = server.rfind(':');
        if (number_in<long>(server)) {
            take_port(std::exchange(server, {}));
        } else if (colon != server.npos && !server.ends_with(']')) {
            if (colon + 1 < server.size()) take_port(trimmed(server.substr(colon + 1)));
            server = trimmed(server.substr(0, colon));
            if (server.find(':') != server.npos && !server.starts_with('['))
                refuse("has a host with a colon; put an IPv6 address in [brackets]");
        }
        Result<std::string> checked =
            checked_host(server.empty() ? "localhost" : decoded(server), port, 1);
        if (!checked) refuse("has a host that is no name or address");
        host = std::move(*checked);
        if (place.ends_with('/')) place.remove_suffix(1);
        if (!place.empty()) take_database(place);
    }

    void take_port(std::string_view text) {
        port = number_in<int>(text).value_or(0);
        if (port < 1 || port > 65535) refuse("has a port that is no number from 1 to 65535");
    }

    void take_database(std::string_view text) {
        database = number_in<int>(text).value_or(-1);
        if (database < 0) refuse("has a database that is no number from 0 up");
    }

    void take_parameter(std::string_view value) {
        const std::string_view name = take_until(value, '=');
        if (is_one_of(name, {"db", "database"})) {
            take_database(value);
        } else if (is_one_of(name, {"user", "username"})) {
            user = decoded(value);
        } else if (same_but_for_case(name, "password")) {
            password = decoded(value);
        } else if (!name.empty()) {
            refuse("has a parameter other than db, user and password");
        }
    }
};

}  // namespace lend::detail::resp
