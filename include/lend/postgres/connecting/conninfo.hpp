#pragma once

#include <algorithm>
#include <array>
#include <clocale>
#include <lend/base/support/words.hpp>
#include <lend/postgres/error.hpp>
#include <map>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend::detail::pq {

/// libpq's connection parameters, by keyword.
class Conninfo {
public:
    /// Blanks around it and the case of a URI's scheme do not matter.
    [[nodiscard]] static pg::Result<Conninfo> parse(std::string_view given) {
        std::string text(trimmed(given));
        for (const std::string_view scheme : {"postgres://", "postgresql://"}) {
            if (same_but_for_case(text.substr(0, scheme.size()), scheme))
                text.replace(0, scheme.size(), scheme);
        }
        if (text.find('\0') != std::string::npos) return fail(malformed("it holds a NUL"));
        const auto [options, message] = parse_in_english(text);
        if (options) return checked(Conninfo(options.get()), text);
        if (!may_quote_secret(text, message)) return fail(malformed(message));
        return fail(malformed(std::string(trimmed(before_quotation(message))) +
                              " (the rest may hold a password)"));
    }

    /// With what the environment and a service file add. It reads files. libpq merges those only
    /// on the way to a server, so it is sent off with a value that stops it before it leaves.
    [[nodiscard]] Conninfo completed() const {
        Conninfo stopped = *this;
        stopped.set("channel_binding", "stop");
        const Owned<PQconninfoOption> merged(PQconninfo(stopped.start().get()));
        if (!merged) throw std::bad_alloc();
        const Conninfo all(merged.get());
        Conninfo result = *this;
        for (const char* keyword : {"host", "hostaddr", "port", "connect_timeout",
                                    "target_session_attrs", "load_balance_hosts"}) {
            if (!all[keyword].empty()) result.set(keyword, all[keyword]);
        }
        // A database's own encoding would otherwise be the client's too.
        const bool has_encoding = !all["client_encoding"].empty() ||
                                  find(all["options"], "client_encoding") != std::string::npos ||
                                  find(all["options"], "client-encoding") != std::string::npos;
        if (!has_encoding) result.set("client_encoding", "UTF8");
        result.hide_secrets_in(all["options"]);
        return result;
    }

    /// libpq and the server quote values, and some of those may hold a secret or a part of one.
    [[nodiscard]] pg::Error without_secrets(const pg::Error& error) const {
        std::string text = error.message();
        for (const std::string& secret : secrets_) {
            for (std::size_t at = 0; (at = text.find(secret, at)) != text.npos; at += 3)
                text.replace(at, secret.size(), "***");
        }
        return Errors::with_state(error.sqlstate(), text);
    }

    /// Empty if it is not set.
    [[nodiscard]] std::string_view operator[](const std::string& keyword) const noexcept {
        const auto found = values_.find(keyword);
        return found != values_.end() ? found->second : std::string_view();
    }

    /// The parts of a value that is a list.
    [[nodiscard]] std::vector<std::string> list(const std::string& keyword) const {
        std::vector<std::string> parts;
        const std::string_view text = (*this)[keyword];
        for (std::size_t first = 0; !text.empty() && first <= text.size();) {
            const std::size_t end = std::min(text.find(',', first), text.size());
            parts.emplace_back(trimmed(text.substr(first, end - first)));
            first = end + 1;
        }
        return parts;
    }

    /// An empty value overrides the environment too.
    void set(const std::string& keyword, std::string_view value) { values_[keyword] = value; }

    /// Begins to connect. It reads files, and looks a host up unless there is a `hostaddr`.
    [[nodiscard]] Owned<PGconn> start() const {
        // Not as an array of parameters, in which libpq would take an empty value for none.
        std::string text;
        for (const auto& [keyword, value] : values_) {
            text += keyword + "='";
            for (const char letter : value) {
                if (letter == '\'' || letter == '\\') text += '\\';
                text += letter;
            }
            text += "' ";
        }
        Owned<PGconn> connection(PQconnectStart(text.c_str()));
        if (!connection) throw std::bad_alloc();
        PQsetNoticeReceiver(
            connection.get(), [](void*, const PGresult*) {}, nullptr);  // it would print them
        return connection;
    }

    [[nodiscard]] static pg::Error malformed(std::string_view why) {
        return Errors::with_state("08001", "the conninfo is malformed: " + std::string(why));
    }

private:
    explicit Conninfo(const PQconninfoOption* options) {
        for (; options->keyword != nullptr; ++options) {
            if (options->val != nullptr) set(options->keyword, options->val);
        }
    }

    /// What libpq quotes can be cut from its message only if the quotation marks are known.
    [[nodiscard]] static std::pair<Owned<PQconninfoOption>, std::string> parse_in_english(
        const std::string& text) {
        const locale_t english = ::newlocale(LC_ALL_MASK, "C", nullptr);
        if (english == nullptr) throw std::bad_alloc();
        const locale_t before = ::uselocale(english);
        char* message = nullptr;
        Owned<PQconninfoOption> options(PQconninfoParse(text.c_str(), &message));
        ::uselocale(before);
        ::freelocale(english);
        const Owned<void> freeing(message);
        if (!options && message == nullptr) throw std::bad_alloc();
        return {std::move(options), message != nullptr ? message : ""};
    }

    /// Whether a keyword, of libpq's or another driver's, is that of a secret.
    [[nodiscard]] static bool names_secret(std::string_view keyword) noexcept {
        return std::ranges::any_of(
            std::array{"pass", "pwd", "secret", "_key", "token"},
            [keyword](const char* part) { return find(keyword, part) != keyword.npos; });
    }

    /// No other value may have swallowed a secret, which the server would log or show.
    [[nodiscard]] static pg::Result<Conninfo> checked(Conninfo conninfo, std::string_view text) {
        for (const auto& [keyword, value] : conninfo.values_) {
            if (names_secret(keyword)) continue;
            conninfo.hide_secrets_in(value);
            if (keyword == "options" && trimmed(value).starts_with('-')) continue;
            for (const char* secret : {"password=", "pwd=", "secret="}) {
                if (find(value, secret) != value.npos)
                    return fail(
                        malformed("the value of " + keyword + " runs on into the password"));
            }
            if (value.find('@', value.find("://")) != value.npos)
                return fail(
                    malformed("the value of " + keyword + " is a URI, which must stand alone"));
        }
        const std::string_view user = conninfo["user"];  // as in user:password
        if (user.find(':') != user.npos) conninfo.hide(user.substr(user.find(':') + 1));
        // A password with a bare / in it, or @ and /, ends up spread over these.
        if (text.find("://") != text.npos && conninfo["dbname"].find('@') != text.npos) {
            for (const char* keyword : {"dbname", "host", "port"}) conninfo.hide(conninfo[keyword]);
        }
        return conninfo;
    }

    void hide(std::string_view secret) {
        if (!secret.empty()) secrets_.emplace_back(secret);
    }

    /// Hides the value of each `keyword=value` in `text` that is a secret's.
    void hide_secrets_in(std::string_view text) {
        for (std::size_t at = 0; (at = text.find('=', at)) != text.npos; ++at) {
            const std::string_view before = text.substr(0, at);
            const std::string_view after = text.substr(at + 1);
            if (names_secret(before.substr(before.find_last_of(" \t\r\n;,&?=/") + 1)))
                hide(after.substr(0, after.find_first_of(blanks)));
        }
    }

    /// Whatever the case.
    [[nodiscard]] static std::size_t find(std::string_view text, std::string_view part) noexcept {
        for (std::size_t at = 0; at < text.size(); ++at) {
            if (same_but_for_case(text.substr(at, part.size()), part)) return at;
        }
        return std::string_view::npos;
    }

    /// A keyword that libpq does not know is safe, unless it could be the rest of a secret that has
    /// a blank in it. A word with no "=" after it could be anything.
    [[nodiscard]] static bool may_quote_secret(std::string_view text,
                                               std::string_view message) noexcept {
        constexpr std::string_view unknown = "invalid connection option \"";
        if (text.find('@') != text.npos || text.find("://") != text.npos) return true;
        if (!message.starts_with(unknown)) return true;
        const std::string_view word =
            message.substr(unknown.size(), message.rfind('"') - unknown.size());
        const std::string_view before = text.substr(0, text.rfind(word));
        const std::string_view last_keyword = trimmed(before.substr(0, before.rfind('=')));
        const std::string_view keyword = last_keyword.substr(last_keyword.find_last_of(blanks) + 1);
        return names_secret(keyword) || names_secret(word);
    }

    /// libpq quotes what it could not read. It may also quote a sign of its own, such as "=".
    [[nodiscard]] static std::string_view before_quotation(std::string_view message) noexcept {
        std::size_t quote = message.find('"');
        while (quote != message.npos && message.substr(quote, 3) == "\"=\"")
            quote = message.find('"', quote + 3);
        return message.substr(0, quote);
    }

    std::map<std::string, std::string> values_;
    std::vector<std::string> secrets_;
};

}  // namespace lend::detail::pq
