#pragma once

#include <concepts>
#include <cstddef>
#include <lend/postgres/types.hpp>
#include <lend/postgres/values/arrays.hpp>
#include <lend/postgres/values/times.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lend::detail::pq {

/// A copy of a query's values: bytes as they are, and all else as text.
class Parameters {
public:
    /// The protocol's limit on a whole message is 1 GiB.
    static constexpr std::size_t largest = (std::size_t{1} << 30) - (std::size_t{1} << 20);

    Parameters() = default;

    template <class... Values>
    explicit Parameters(const Values&... values) {
        slots_.reserve(sizeof...(Values));
        (add(values), ...);
    }

    /// Why they cannot be sent, or null.
    [[nodiscard]] const pg::Error* error() const noexcept { return error_.get(); }

    [[nodiscard]] int count() const noexcept { return static_cast<int>(slots_.size()); }
    [[nodiscard]] std::size_t bytes() const noexcept { return bytes_.size(); }

    /// Calls `use` with the type, the bytes and the length of each. NULL has no bytes.
    template <std::invocable<Oid, const char*, int> Use>
    void for_each(Use use) const {
        for (const char* next = bytes_.data(); const auto [type, length] : slots_) {
            use(type, length < 0 ? nullptr : next, length);
            next += length + 1;
        }
    }

    /// Appends what tells apart those that cannot share a prepared statement.
    void add_signature(std::string& key) const {
        for (const Slot& slot : slots_)
            (key += ',').append(reinterpret_cast<const char*>(&slot.type), sizeof slot.type);
        key += ':';
    }

    template <class T>
    void add([[maybe_unused]] const T& given) {
        using Value = Present<T>;
        static_assert(Null<Value> || Encodable<Value>,
                      "lend: this type has no codec; specialise lend::pg::Codec<T> with encode");
        if constexpr (Null<Value> || !Encodable<Value>) {
            append(std::nullopt, types::inferred);
        } else if (const Value* const value = present(given); value == nullptr) {
            append(std::nullopt, type_of(value));
        } else if constexpr (requires { pg::Codec<Value>::view_of(*value); }) {
            append(pg::Codec<Value>::view_of(*value), type_of(value));
        } else {
            append(std::string(pg::Codec<Value>::encode(*value)), type_of(value));
        }
    }

private:
    struct Slot {
        Oid type;
        int length;  // -1 for NULL
    };

    void append(std::optional<std::string_view> value, Oid type) {
        slots_.push_back({type, -1});
        if (!value) return;
        if (bytes_.size() + value->size() > largest)
            return refuse("54000", "is past the limit of 1,023 MiB for all values");
        if (type != types::bytea && value->find('\0') != std::string_view::npos)
            return refuse("22021", "holds a NUL, which text cannot; pass it as bytes");
        slots_.back().length = static_cast<int>(value->size());
        bytes_.append(*value) += '\0';
    }

    void refuse(const char* sqlstate, const char* why) {
        if (!error_)
            error_ = std::make_shared<pg::Error>(
                Errors::with_state(sqlstate, '$' + std::to_string(count()) + ' ' + why));
    }

    std::string bytes_;  // each value that is not NULL, and then a NUL
    std::vector<Slot> slots_;
    std::shared_ptr<const pg::Error> error_;
};

/// The same as libpq takes them. It points into them, and keeps its memory for the next.
struct Arrays {
    void point_into(const Parameters& parameters) {
        types.clear(), values.clear(), lengths.clear(), formats.clear();
        parameters.for_each([this](Oid type, const char* value, int length) {
            types.push_back(type);
            values.push_back(value);
            lengths.push_back(length);
            formats.push_back(type == types::bytea ? 1 : 0);
        });
    }

    std::vector<Oid> types;
    std::vector<const char*> values;
    std::vector<int> lengths;
    std::vector<int> formats;
};

}  // namespace lend::detail::pq
