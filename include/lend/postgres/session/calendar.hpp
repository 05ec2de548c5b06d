#pragma once

#include <cstdint>
#include <lend/postgres/session/wire.hpp>
#include <lend/postgres/values/date_style.hpp>
#include <map>
#include <memory>
#include <string>
#include <utility>

namespace lend::detail::pq {

/// Knows how a session prints dates. For the usual one, which uses ISO, there is nothing to know.
class Calendar {
public:
    explicit Calendar(Wire& wire) noexcept : wire_(wire) {}

    /// Whether `learn` must come before a statement.
    [[nodiscard]] bool is_unknown() const { return !is_iso() && !styles_.contains(key()); }

    /// No answer may be outstanding.
    Task<> learn() {
        if (wire_.is_lost() || wire_.status() == PQTRANS_INERROR || !is_unknown()) co_return;
        const Reply zone = co_await wire_.ask(DateStyle::zone_query);
        if (zone)
            styles_[key()] = std::make_shared<DateStyle>(wire_.setting("DateStyle"), zone->get());
    }

    /// For the rows that have just come. Null for ISO.
    [[nodiscard]] std::shared_ptr<const DateStyle> style() const {
        if (is_iso()) return nullptr;
        const auto found = styles_.find(key());
        return found != styles_.end()
                   ? found->second
                   : std::make_shared<DateStyle>(wire_.setting("DateStyle"), nullptr);
    }

private:
    [[nodiscard]] bool is_iso() const noexcept {
        if (const std::uint64_t now = wire_.edition(); std::exchange(edition_, now) != now) {
            const std::string_view setting = wire_.setting("DateStyle");
            is_iso_ = setting.empty() || setting.starts_with("ISO");
        }
        return is_iso_;
    }

    [[nodiscard]] std::string key() const {
        return std::string(wire_.setting("DateStyle")).append(wire_.setting("TimeZone"));
    }

    Wire& wire_;
    std::map<std::string, std::shared_ptr<const DateStyle>> styles_;
    // libpq searches a list for each setting.
    mutable std::uint64_t edition_ = 0;
    mutable bool is_iso_ = true;
};

}  // namespace lend::detail::pq
