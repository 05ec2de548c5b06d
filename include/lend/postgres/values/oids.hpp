#pragma once

#include <algorithm>
#include <array>
#include <lend/postgres/libpq/libpq.hpp>

namespace lend::detail::pq::types {

// PostgreSQL's numbers for its types, which never change.
inline constexpr Oid inferred = 0, boolean = 16, bytea = 17, int8 = 20, int2 = 21, int4 = 23,
                     text = 25, oid = 26, json = 114, float4 = 700, float8 = 701, varchar = 1043,
                     date = 1082, time = 1083, timestamp = 1114, timestamptz = 1184,
                     interval = 1186, numeric = 1700, uuid = 2950, jsonb = 3802;

struct Pair {
    Oid element;
    Oid array;
};

inline constexpr std::array<Pair, 20> arrays{
    {{boolean, 1000},  {bytea, 1001},   {int8, 1016}, {int2, 1005},      {int4, 1007},
     {text, 1009},     {oid, 1028},     {json, 199},  {float4, 1021},    {float8, 1022},
     {varchar, 1015},  {date, 1182},    {time, 1183}, {timestamp, 1115}, {timestamptz, 1185},
     {interval, 1187}, {numeric, 1231}, {uuid, 2951}, {jsonb, 3807},     {inferred, inferred}}};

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
