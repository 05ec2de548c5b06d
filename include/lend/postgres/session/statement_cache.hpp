#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lend/base/program/process_wide.hpp>
#include <list>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace lend::detail::pq {

/// Who has asked for a statement to be prepared.
enum class Asked : unsigned char { by_statement, by_cache, by_nobody };

/// The same key gives the same name on every connection. The hash is FNV-1a, of 128 bits.
[[nodiscard]] inline std::string name_for(std::string_view key) {
    __extension__ using Hash = unsigned __int128;
    Hash hash = Hash{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
    for (const char letter : key)
        hash = (hash ^ static_cast<unsigned char>(letter)) * (Hash{1} << 88 | 0x13b);
    std::string name = "lend_";
    for (int digit = 0; digit < 32; ++digit, hash >>= 4) name += "0123456789abcdef"[hash & 15];
    return name;
}

/// The names of one connection's prepared statements. It does no I/O: those that it forgets are
/// `unwanted` until its owner has told the server.
class StatementCache {
public:
    /// Even a program that makes a `pg::Statement` for each query fills no server's memory.
    static constexpr std::size_t most_statements = 1024;

    explicit StatementCache(std::size_t capacity) noexcept
        : kinds_{{{.capacity = most_statements}, {.capacity = capacity}}} {}

    [[nodiscard]] bool takes(Asked asked) const noexcept {
        return asked == Asked::by_statement || (asked == Asked::by_cache && kinds_[1].capacity > 0);
    }

    /// Null if there is none.
    [[nodiscard]] const std::string* find(std::string_view key) noexcept {
        const auto found = by_key_.find(key);
        if (found == by_key_.end()) return nullptr;
        std::list<Entry>& by_use = kind(found->second->asked).by_use;
        by_use.splice(by_use.end(), by_use, found->second);
        return &found->second->name;
    }

    /// Forgets the statement that is in the way of one more. False if too many are unwanted.
    [[nodiscard]] bool make_room(Asked asked) {
        Kind& its = kind(asked);
        if (unwanted.size() >= its.capacity) return false;
        if (its.by_use.size() == its.capacity) forget(its.by_use.begin());
        return true;
    }

    /// Several may have been prepared at once for the one room that was made.
    void add(Asked asked, std::string key, std::string name) {
        Kind& its = kind(asked);
        if (its.by_use.size() == its.capacity) forget(its.by_use.begin());
        std::list<Entry> entry{{std::move(key), std::move(name), asked}};
        by_key_.emplace(entry.front().key, entry.begin());
        its.by_use.splice(its.by_use.end(), entry);
    }

    void forget_all() {
        for (Kind& each : kinds_) {
            while (!each.by_use.empty()) forget(each.by_use.begin());
        }
    }

    void forget(std::string_view key) {
        if (const auto found = by_key_.find(key); found != by_key_.end()) forget(found->second);
    }

    /// The server has dropped them all.
    void clear() noexcept {
        by_key_.clear();
        for (Kind& each : kinds_) each.by_use.clear();
        unwanted.clear();
    }

    [[nodiscard]] bool empty() const noexcept { return by_key_.empty(); }

    /// A migration that has outdated one statement has likely outdated others, which may say
    /// nothing of it. So every connection hears, a replica's too.
    static void announce_migration() noexcept { ++process_wide<Migrations>().count; }

    void follow_migrations() {
        const std::uint64_t count = process_wide<Migrations>().count;
        if (std::exchange(migrations_, count) != count) forget_all();
    }

    std::set<std::string> unwanted;

private:
    struct Entry {
        std::string key;
        std::string name;
        Asked asked;
    };

    struct Kind {
        std::size_t capacity;
        std::list<Entry> by_use{};  // least recently used first
    };

    struct Migrations {
        static constexpr const char* singleton_name = "migrations that outdated a statement";
        std::atomic<std::uint64_t> count{0};
    };

    [[nodiscard]] Kind& kind(Asked asked) noexcept {
        return kinds_[static_cast<std::size_t>(asked)];
    }

    void forget(std::list<Entry>::iterator entry) {
        unwanted.insert(entry->name);
        by_key_.erase(entry->key);
        kind(entry->asked).by_use.erase(entry);
    }

    std::array<Kind, 2> kinds_;
    std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
    std::uint64_t migrations_ = 0;
};

}  // namespace lend::detail::pq
