#pragma once

#include <atomic>
#include <lend/postgres/connection.hpp>
#include <lend/postgres/notification.hpp>
#include <lend/sync/channel.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend::detail::pq {

/// What a `pg::Listener` shares with the errand that keeps its connection.
class Subscription {
public:
    using Self = std::shared_ptr<Subscription>;

    [[nodiscard]] static Self start(std::string_view conninfo,
                                    const std::vector<std::string>& channels,
                                    pg::ListenerOptions options) {
        const Validator field("pg::ListenerOptions");
        field.positive("keepalive", options.keepalive);
        field.positive("timeout", options.timeout);
        field.require("backoff", options.backoff > Duration() && options.backoff != forever,
                      "must be above zero, and not forever");
        field.require("max_backoff", options.max_backoff >= options.backoff,
                      "must not be below backoff");
        const Self self = std::make_shared<Subscription>(conninfo, listen_to(channels), options);
        Loop* const loop = background_loop();
        auto keeping = keep_up(self).cancel_on(self->stop_.get_token());
        if (loop == nullptr || !Errand<decltype(keeping)>::start(*loop, std::move(keeping)))
            self->stop();
        return self;
    }

    Subscription(std::string_view conninfo, std::string listen, pg::ListenerOptions options)
        : conninfo_(conninfo), listen_(std::move(listen)), options_(options) {}

    void stop() noexcept {
        stop_.request_stop();
        is_listening_ = false;
        inbox_.close();
        has_news_.raise();
    }

    static Task<pg::Result<pg::Notification>> next(Self self) {
        if (!self) co_return fail(Errc::closed);
        for (;;) {
            auto item = co_await self->inbox_.receive();
            if (!item) co_return fail(Errc::closed);
            if (*item) co_return std::move(*item);
            self->has_unread_error_ = false;
            // Otherwise it has listened since.
            if (const std::optional<pg::Error> error = self->news()) co_return fail(*error);
        }
    }

    static Task<pg::Result<void>> ready(Self self) {
        if (self) co_await until_raised(self->has_news_);
        if (!self || self->stop_.stop_requested()) co_return fail(Errc::closed);
        if (const std::optional<pg::Error> error = self->news()) co_return fail(*error);
        co_return {};
    }

    [[nodiscard]] bool is_listening() const noexcept { return is_listening_; }

private:
    /// Past this many that nobody has taken, the server keeps the rest.
    static constexpr std::ptrdiff_t most_unread = 1024;

    /// The server would cut a longer name short, and `pg_notify` refuses one.
    [[nodiscard]] static std::string listen_to(const std::vector<std::string>& channels) {
        if (channels.empty()) throw std::invalid_argument("lend: a pg::Listener needs a channel");
        std::string sql;
        for (const std::string& name : channels) {
            if (name.empty() || name.size() > 63 || name.find('\0') != name.npos)
                throw std::invalid_argument(
                    "lend: a channel's name has 1 to 63 bytes, and no NUL; not \"" +
                    escaped(name.substr(0, 80)) + '"');
            sql += "LISTEN \"";
            for (const char letter : name) sql.append(letter == '"' ? 2 : 1, letter);
            sql += "\";";
        }
        return sql;
    }

    static Task<> keep_up(Self self) {
        const OnExit ending([&self] { self->stop(); });
        const Backoff backoff{self->options_.backoff, self->options_.max_backoff};
        bool has_listened = false;
        Duration pause;
        for (bool is_first = true;; is_first = false) {
            const TimePoint began = precise_now();
            pg::Result<pg::Connection> db = co_await self->connect().within(self->options_.timeout);
            if (db) {
                has_listened = true;
                co_await self->listen(Access::session_of(*db)->unshared(), !is_first);
                db = fail(Errc::closed);
                // A server that hangs up at once is no better than one that refuses.
                if (between(began, precise_now()) > backoff.longest) pause = Duration();
            } else if (!has_listened || !may_pass(db.error())) {
                self->report(db.error());
            }
            pause = backoff.next(pause);
            co_await sleep(shortened(pause, 2, entropy()));
        }
    }

    Task<pg::Result<pg::Connection>> connect() const {
        pg::Result<pg::Connection> db = co_await pg::connect(conninfo_);
        if (!db) co_return db;
        const pg::Result<void> listening = co_await db->execute(listen_);
        if (!listening) co_return fail(listening.error());
        co_return db;
    }

    /// Ends when the connection is of no more use.
    Task<> listen(Session& session, bool follows_gap) {
        set_news(std::nullopt);
        const OnExit ending([this] {
            is_listening_ = false;
            if (!stop_.stop_requested()) has_news_.lower();
        });
        Item gap = pg::Notification{.is_gap = true};
        if (follows_gap) static_cast<void>(co_await inbox_.send(std::move(gap)));
        is_listening_ = true;
        has_news_.raise();

        Wire& wire = session.wire();
        bool is_alive = true;
        for (TimePoint due = after(precise_now(), options_.keepalive);;) {
            while (const Owned<PGnotify> got{PQnotifies(wire.get())}) {
                Item item = pg::Notification{got->relname, got->extra};
                static_cast<void>(co_await inbox_.send(std::move(item)));
            }
            if (!is_alive || wire.is_lost()) co_return;
            if (precise_now() < due) {
                static_cast<void>(co_await wire.await_input().until(due));
                continue;
            }
            const Result<bool> answered = co_await session.ping().within(options_.timeout);
            is_alive = answered.value_or(false);
            due = after(precise_now(), options_.keepalive);
        }
    }

    /// Whether the server is only away, starting, stopping or full.
    [[nodiscard]] static bool may_pass(const pg::Error& error) noexcept {
        const std::string_view kind = std::string_view(error.sqlstate()).substr(0, 2);
        return error.code() || kind == "08" || kind == "53" || kind == "57";
    }

    void report(const pg::Error& error) {
        set_news(error);
        has_news_.raise();
        if (!has_unread_error_.exchange(true) && !inbox_.try_send(Item(fail(error))))
            has_unread_error_ = false;
    }

    [[nodiscard]] std::optional<pg::Error> news() {
        const std::lock_guard guard(mutex_);
        return error_;
    }

    void set_news(std::optional<pg::Error> error) {
        const std::lock_guard guard(mutex_);
        error_ = std::move(error);
    }

    using Item = pg::Result<pg::Notification>;

    const std::string conninfo_;
    const std::string listen_;
    const pg::ListenerOptions options_;
    Channel<Item> inbox_{most_unread};
    std::stop_source stop_;
    Signal has_news_;  // it listens, or has an error to tell
    std::atomic<bool> is_listening_{false};
    std::atomic<bool> has_unread_error_{false};
    std::mutex mutex_;  // guards the error
    std::optional<pg::Error> error_;
};

}  // namespace lend::detail::pq
