#pragma once

#include <algorithm>
#include <array>
#include <lend/postgres/libpq/libpq.hpp>
#include <string>

namespace lend::detail::pq::types {

// PostgreSQL's numbers for its types, which never change.
inline constexpr Oid inferred = 0, boolean = 16, bytea = 17, int8 = 20, int2 = 21, int4 = 23,
                     text = 25, oid = 26, json = 114, float4 = 700, float8 = 701, varchar = 1043,
                     date = 1082, time = 1083, timestamp = 1114, timestamptz = 1184,
                     interval = 1186, numeric = 1700, uuid = 2950, jsonb = 3802;

struct Pair {
    Oid element;
    Oid array;
    const char* name;
};

// clang-format off
inline constexpr std::array<Pair, 20> arrays{{
    {boolean, 1000, "boolean"}, {bytea, 1001, "bytea"}, {int8, 1016, "bigint"},
    {int2, 1005, "smallint"}, {int4, 1007, "integer"}, {text, 1009, "text"}, {oid, 1028, "oid"},
    {json, 199, "json"}, {float4, 1021, "real"}, {float8, 1022, "double precision"},
    {varchar, 1015, "varchar"}, {date, 1182, "date"}, {time, 1183, "time"},
    {timestamp, 1115, "timestamp"}, {timestamptz, 1185, "timestamptz"},
    {interval, 1187, "interval"}, {numeric, 1231, "numeric"}, {uuid, 2951, "uuid"},
    {jsonb, 3807, "jsonb"}, {inferred, inferred, "unknown"}}};
// clang-format on

[[nodiscard]] inline std::string name_of(Oid type) {
    for (const Pair& pair : arrays) {
        if (type == pair.element) return pair.name;
        if (type == pair.array) return pair.name + std::string("[]");
    }
    return "OID " + std::to_string(type);
}

/// These two give `inferred` for a type that is not listed.
[[nodiscard]] constexpr Oid array_of(Oid element) noexcept {
    return std::ranges::find(arrays.begin(), arrays.end() - 1, element, &Pair::element)->array;
}

[[nodiscard]] constexpr Oid element_of(Oid array) noexcept {
    return std::ranges::find(arrays.begin(), arrays.end() - 1, array, &Pair::array)->element;
}

/// A value whose type is inferred comes back as text if nothing in its statement says otherwise.
[[nodiscard]] constexpr bool is_text(Oid type) noexcept { return type == text || type == varchar; }

[[nodiscard]] constexpr bool is_exact(Oid type) noexcept {
    return type == int2 || type == int4 || type == int8 || type == oid || type == numeric;
}

[[nodiscard]] constexpr bool has_date(Oid type) noexcept {
    return type == date || type == timestamp || type == timestamptz;
}

}  // namespace lend::detail::pq::types
