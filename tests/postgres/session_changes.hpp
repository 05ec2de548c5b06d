#pragma once

#include <array>

namespace lend::test::postgres_rules {

/// The functions that the statements below use.
inline constexpr const char* session_helpers = R"(DO $$ BEGIN
    CREATE SEQUENCE ids;
    CREATE FUNCTION hidden(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END';
    CREATE FUNCTION last_id() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS
        'BEGIN RETURN lastval(); EXCEPTION WHEN object_not_in_prerequisite_state THEN RETURN NULL; END';
END $$)";

/// Ways to change a session. Behind `hidden`, no tag gives one away.
inline constexpr std::array session_changes{
    "SELECT set_config('app.tenant', '7', false)",
    "SET ROLE pg_read_all_data",
    "SET SESSION AUTHORIZATION pg_monitor",
    "SET search_path = tenant_7",
    "SET TimeZone = 'Asia/Tokyo'",
    "SET DateStyle = 'ISO, DMY'",
    "SET client_encoding = 'LATIN1'",
    "SET extra_float_digits = -10",
    "SET synchronous_commit = off",
    "SET statement_timeout = 1",
    "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY",
    "BEGIN ISOLATION LEVEL REPEATABLE READ",
    "CREATE TEMP TABLE basket AS SELECT 'card 4111'",
    "SELECT hidden('CREATE TEMP TABLE wallet ()')",
    "SELECT pg_advisory_lock_shared(42)",
    "DECLARE page CURSOR WITH HOLD FOR SELECT 'card 4111'",
    "SELECT nextval('ids')",
    "PREPARE mine AS SELECT 'card 4111'",
    "SELECT hidden('PREPARE secret AS SELECT 1')",
    "LISTEN news",
    "SELECT hidden('LISTEN rumours')"};

/// One text that each of them alters.
inline constexpr const char* describe_session = R"(
    SELECT concat_ws('|', current_user, session_user, nullif(current_setting('app.tenant', true), ''),
        (SELECT string_agg(current_setting(name), ',') FROM unnest(ARRAY['search_path', 'TimeZone',
            'DateStyle', 'client_encoding', 'extra_float_digits', 'synchronous_commit', 'work_mem',
            'statement_timeout', 'transaction_isolation', 'transaction_read_only']) name),
        to_regclass('pg_temp.basket'), to_regclass('pg_temp.wallet'), public.last_id(),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT array_agg(name) FROM pg_cursors WHERE name <> ''),
        (SELECT array_agg(name) FROM pg_prepared_statements WHERE from_sql),
        (SELECT array_agg(channel) FROM pg_listening_channels() channel)))";

}  // namespace lend::test::postgres_rules
