// An order service for several tenants. It writes to a primary, reads orders from a replica, and
// keeps the stock's counts in Redis.
//
//   PUT /TENANT/orders/UUID/ITEM/QUANTITY   places an order; repeating it changes nothing
//   GET /TENANT/orders/UUID                 GET /TENANT/export, PUT /TENANT/import: as CSV
//   GET /stock/ITEM                         GET /health, GET /metrics

#include <lend/postgres.hpp>
#include <lend/prometheus.hpp>
#include <lend/redis.hpp>
#include <lend/sync.hpp>

#include <cstdlib>
#include <iostream>
#include <map>
#include <random>
#include <string>

#include "../http.hpp"

using namespace std::chrono_literals;
namespace pg = lend::pg;
using Answer = lend::Task<pg::Result<http::Response>>;

constexpr const char* schema = R"(
    CREATE TABLE IF NOT EXISTS stock AS
        SELECT item, 1000000 count, 0.35 price FROM unnest('{apple,pear,plum}'::text[]) item;
    CREATE TABLE IF NOT EXISTS orders (
        tenant text DEFAULT current_setting('shop.tenant'), id uuid, item text NOT NULL,
        quantity int NOT NULL CHECK (quantity > 0), total numeric NOT NULL,
        placed timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (tenant, id));
    CREATE OR REPLACE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN PERFORM pg_notify('stock', NEW.item); RETURN NEW; END$$;
    CREATE OR REPLACE TRIGGER announce AFTER UPDATE ON stock FOR EACH ROW EXECUTE FUNCTION announce())";

const pg::Statement find_order(
    "SELECT item, quantity, total, placed FROM orders WHERE tenant = $1 AND id = $2");
const pg::Statement find_stock("SELECT count FROM stock WHERE item = $1");

std::string setting(const char* name) {
    const char* const value = std::getenv(name);
    if (value == nullptr) throw std::runtime_error(std::string("please set ") + name);
    return value;
}

/// $ORDERS_POOL may change these, as in "maximum=16 acquire_timeout=500ms".
lend::PoolOptions options_for(const char* name) {
    const lend::PoolOptions base{.name = name,
                                 .maximum = 8,
                                 .acquire_timeout = 2s,
                                 .open_timeout = 2s,
                                 .hook_timeout = 1s,
                                 .max_backoff = 200ms};
    return lend::parse_options(std::getenv("ORDERS_POOL"), base).value();
}

pg::Result<http::Response> show_order(const pg::Rows& rows) {
    LEND_TRY(const auto found, rows.as<std::string, long, pg::Decimal,
                                       std::chrono::sys_time<std::chrono::microseconds>>());
    if (found.empty()) return http::Response(404, "no such order\n");
    const auto& [item, quantity, total, placed] = found.front();
    return http::Response(200, std::to_string(quantity) + ' ' + item + " for " + total.text() +
                                   " at " + std::to_string(placed.time_since_epoch() / 1s) + '\n');
}

class Shop {
public:
    Shop() {
        readers_.add(replica_);
        readers_.add(primary_, {.tier = 1});
    }

    lend::Task<> run() {
        (co_await primary_.with([](pg::Connection& db) { return db.execute(schema); })).value();
        const auto respond = [this](http::Request& request) -> lend::Task<http::Response> {
            pg::Result<http::Response> response = co_await route(request);
            if (response) co_return std::move(*response);
            const bool is_clients_fault = response.error().sqlstate().starts_with("22") ||
                                          response.error().sqlstate().starts_with("23");
            co_return {is_clients_fault ? 400 : 503, response.error().message() + '\n'};
        };
        co_await lend::race(http::serve("/stock/apple and /metrics", std::ref(respond)),
                            follow_stock());
        (co_await lend::all(primary_.drain(), replica_.drain(), redis_.drain()).within(10s))
            .value();
        std::cout << "drained\n";
    }

private:
    Answer route(http::Request& request) {
        const std::vector<std::string>& path = request.path;
        if (request.is("GET", {"metrics"}))
            co_return http::Response(200, lend::to_prometheus(std::array{
                                              primary_.stats(), replica_.stats(), redis_.stats()}) +
                                              lend::to_prometheus(cache_.stats()));
        if (request.is("GET", {"health"})) {
            LEND_CO_TRY(co_await read(readers_, "SELECT 1"));
            co_return http::Response(200, readers_.describe());
        }
        if (request.is("GET", {"stock", "*"})) co_return co_await stock_of(path[1]);
        if (request.is("GET", {"*", "export"}) || request.is("PUT", {"*", "import"}))
            co_return co_await copy(request);
        const bool places = request.is("PUT", {"*", "orders", "*", "*", "*"});
        if (!places && !request.is("GET", {"*", "orders", "*"}))
            co_return http::Response(404, "no such path\n");
        const pg::Result<pg::Uuid> id = pg::Uuid::parse(path[2]);
        if (!id) co_return http::Response(400, "an order's id is a UUID\n");
        if (places) co_return co_await place(path[0], *id, path[3], path[4]).within(5s);
        co_return co_await order_of(path[0], *id);
    }

    /// A tenant that is busy waits behind the others.
    static lend::AcquireOptions turn_of(const std::string& tenant) {
        return {.tenant = std::hash<std::string>()(tenant)};
    }

    /// The client picks the id, so after any error it may simply ask again.
    Answer place(const std::string& tenant, pg::Uuid id, const std::string& item,
                 const std::string& quantity) {
        const auto body = [&](pg::Connection& db) -> Answer {
            LEND_CO_TRY(pg::Rows order, co_await db.query(find_order, tenant, id));
            if (!order.empty()) co_return show_order(order);
            LEND_CO_TRY(order, co_await db.query(R"(
                WITH sold AS (UPDATE stock SET count = count - $4::int WHERE item = $3 AND count >= $4 RETURNING price)
                INSERT INTO orders SELECT $1, $2, $3, $4, $4 * price FROM sold RETURNING item, quantity, total, placed)",
                                                 tenant, id, item, quantity));
            co_return order.empty() ? http::Response(409, "not in stock\n") : show_order(order);
        };
        auto placed = co_await primary_.with(turn_of(tenant), [&](pg::Connection& db) {
            return db.transaction({.isolation = pg::Isolation::serializable, .attempts = 30}, body);
        });
        // Its client may ask for the count before the notification has come.
        if (placed && placed->status == 200) ++changes_[item];
        co_return placed;
    }

    /// A read may run twice, so one that gets no answer goes to another connection or server.
    template <class Servers, class Sql, class... Values>
    static lend::Task<pg::Result<pg::Rows>> read(const Servers& servers, const Sql& sql,
                                                 const Values&... values) {
        const auto work = [&](pg::Connection& db) { return db.query(sql, values...).within(1s); };
        co_return co_await servers.with(work,
                                        [](const pg::Error&) { return lend::OnError::retry; });
    }

    /// An order never changes, so any server that has it is right. Only the primary knows that
    /// there is none; while that is away, the replica may yet catch up.
    Answer order_of(const std::string& tenant, pg::Uuid id) {
        for (int tries = 1;; ++tries) {
            pg::Result<pg::Rows> order = co_await read(readers_, find_order, tenant, id);
            if (!order || order->empty()) order = co_await read(primary_, find_order, tenant, id);
            if (order || tries == 5) co_return order.and_then(show_order);
            co_await lend::sleep(100ms);
        }
    }

    /// A count is stored under the key from before it was read, and a change moves that key on. So
    /// no count that a change has overtaken is found again, not even after Redis has been away.
    std::string key_of(const std::string& item) const {
        const auto found = changes_.find(item);
        return "stock:" + std::to_string(era_) + ':' +
               std::to_string(found != changes_.end() ? found->second : 0) + ':' + item;
    }

    Answer stock_of(const std::string& item) {
        const std::string key = key_of(item);
        const bool can_cache = events_.is_listening();
        if (can_cache) {
            const auto cached = co_await cache_.command("GET", key).within(200ms);
            if (cached && !cached->is_nil())
                co_return http::Response(200, cached->get<std::string>().value());
        }
        pg::Result<pg::Rows> rows = co_await read(primary_, find_stock, item);
        const bool is_current = rows.has_value();
        if (!is_current) rows = co_await read(readers_, find_stock, item);
        if (!rows) co_return lend::fail(rows.error());
        if (rows->empty()) co_return http::Response(404, "no such item\n");
        LEND_CO_TRY(const std::string count, rows->get<std::string>(0, 0));
        if (can_cache && is_current)
            static_cast<void>(
                co_await cache_.command("SET", key, count + '\n', "EX", 60).within(200ms));
        co_return http::Response(200, count + '\n');
    }

    lend::Task<> follow_stock() {
        for (;;) {
            const pg::Result<pg::Notification> event = co_await events_.next();
            if (!event) {
                std::cerr << "listening: " << event.error() << '\n';
            } else if (event->is_gap) {
                ++era_;
            } else {
                ++changes_[event->payload];
            }
        }
    }

    /// COPY takes no values, so the tenant goes as a setting of the transaction.
    Answer copy(http::Request& request) {
        LEND_CO_TRY(const lend::Permit turn, co_await transfers_.acquire().within(10s));
        const auto give = [&] { return request.read_part().within(30s); };
        const auto take = [&](std::string_view part) {
            return request.write_part(part).within(30s);
        };
        const auto body = [&](pg::Connection& db) -> Answer {
            LEND_CO_TRY(
                co_await db.query("SELECT set_config('shop.tenant', $1, true)", request.path[0]));
            if (request.method == "PUT") {
                LEND_CO_TRY(
                    const std::size_t count,
                    co_await db.copy_in(
                        "COPY orders (id, item, quantity, total, placed) FROM STDIN CSV", give));
                co_return http::Response(200, std::to_string(count) + " imported\n");
            }
            LEND_CO_TRY(co_await db.copy_out(
                "COPY (SELECT id, item, quantity, total, placed FROM orders "
                "WHERE tenant = current_setting('shop.tenant') ORDER BY id) TO STDOUT CSV",
                take));
            co_return http::Response(200, "");
        };
        co_return co_await primary_.with(turn_of(request.path[0]),
                                         [&](pg::Connection& db) { return db.transaction(body); });
    }

    const pg::Pool primary_ = pg::pool(setting("ORDERS_PRIMARY"), options_for("primary"));
    const pg::Pool replica_ = pg::pool(setting("ORDERS_REPLICA"), options_for("replica"));
    const lend::Balancer<pg::Connection, pg::Error> readers_;
    const lend::redis::Pool redis_ =
        lend::redis::pool(setting("ORDERS_REDIS"), options_for("redis"));
    const lend::redis::Pipeline cache_{redis_};
    const pg::Listener events_{setting("ORDERS_PRIMARY"), {"stock"}};
    lend::Permits transfers_{primary_.maximum() / 4 + 1};  // so that slow clients cannot take all
    std::map<std::string, long> changes_;                  // of each item, so far
    std::uint64_t era_ = std::random_device()();  // no other process's, and another after each gap
};

int main() try {
    Shop shop;
    lend::run(shop.run());
} catch (const std::exception& error) {
    std::cerr << "orders: " << error.what() << '\n';
    return 1;
}
