#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <lend/postgres/session/transaction.hpp>
#include <new>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail::pq {

/// A flow holds about this much at a time.
inline constexpr std::size_t part_bytes = std::size_t{64} << 10;

/// What a user's callback gives, once awaited, less any `Result` around it.
template <class Given>
struct Yield {
    using type = Given;
};

template <class T, class E>
struct Yield<Result<T, E>> {
    using type = T;
};

template <class F, class... Args>
using YieldOf = typename Yield<typename Outcome<std::invoke_result_t<F&, Args...>>::type>::type;

template <class F, class... Args>
concept Sink =
    std::invocable<std::decay_t<F>&, Args...> && std::is_void_v<YieldOf<std::decay_t<F>, Args...>>;

template <class F>
concept Source = std::invocable<std::decay_t<F>&> &&
                 std::convertible_to<const YieldOf<std::decay_t<F>>&, std::string_view>;

template <class T>
[[nodiscard]] pg::Result<T> as_result(T value) {
    return value;
}

template <class T, class E>
[[nodiscard]] pg::Result<T> as_result(Result<T, E> result) {
    return std::move(result).transform_error(
        [](E error) { return Errors::of_user(std::move(error)); });
}

/// Calls a callback, whichever form it has.
template <class F, class... Args>
Task<pg::Result<YieldOf<F, const Args&...>>> call_back(F& f, const Args&... args) {
    using Given = std::invoke_result_t<F&, const Args&...>;
    if constexpr (std::is_void_v<Given>) {
        std::invoke(f, args...);
        co_return {};
    } else if constexpr (!Awaitable<Given>) {
        co_return pq::as_result(std::invoke(f, args...));
    } else if constexpr (std::is_void_v<ValueOf<Given>>) {
        co_await std::invoke(f, args...);
        co_return {};
    } else {
        auto given = co_await std::invoke(f, args...);
        co_return pq::as_result(std::move(given));
    }
}

/// One statement whose data passes a part at a time. Nothing is read or written while a callback
/// runs, so a slow one holds the server back.
///
/// Callbacks run only before the statement's end is heard. So if one fails, the statement is one
/// that nobody waits for: the end of its `SharedSession::Turn` has it stopped, which fails its
/// transaction. The same goes for a statement that turns out to be of the wrong kind.
class Flow {
public:
    Flow(Session& session, const Command& command)
        : session_(session), wire_(session.wire()), command_(command) {}

    template <class OnRows>
    Task<pg::Result<std::size_t>> stream(OnRows& on_rows) {
        if (begins_with(command_.sql, {"copy"})) {
            co_await session_.spoil_transaction();  // nothing was sent, so no stopper will
            co_return fail(misuse("stream takes no COPY; use copy_out or copy_in"));
        }
        wire_.send_flowing(command_.sql.c_str(), command_.values);
        const auto dates = session_.calendar().style();
        std::size_t count = 0;
        Owned<PGresult> last;
        while (!last && !wire_.is_lost()) {
            wire_.flush();
            Owned<PGresult> part = gather_rows(last);
            if (!part && !last) co_await wire_.await_input();
            if (!part) continue;
            const pg::Rows rows = AsRows::of(std::move(part), dates);
            count += rows.size();
            const pg::Result<void> taken = co_await pq::call_back(on_rows, rows);
            if (!taken) co_return fail(taken.error());
        }
        const pg::Result<std::size_t> ended = co_await finish(std::move(last));
        co_return ended ? count : ended;
    }

    template <class Take>
    Task<pg::Result<std::size_t>> copy_out(Take& sink) {
        const pg::Result<void> begun =
            co_await begin_copy(PGRES_COPY_OUT, "copy_out takes a COPY ... TO STDOUT");
        if (!begun) co_return fail(begun.error());
        std::string part;
        for (bool has_ended = false; !has_ended && !wire_.is_lost(); part.clear()) {
            has_ended = gather_lines(part);
            if (part.empty() && !has_ended) co_await wire_.await_input();
            if (part.empty()) continue;
            const std::string_view bytes = part;
            const pg::Result<void> taken = co_await pq::call_back(sink, bytes);
            if (!taken) co_return fail(taken.error());
        }
        co_return co_await finish();
    }

    template <class Give>
    Task<pg::Result<std::size_t>> copy_in(Give& source) {
        const pg::Result<void> begun =
            co_await begin_copy(PGRES_COPY_IN, "copy_in takes a COPY ... FROM STDIN");
        if (!begun) co_return fail(begun.error());
        wire_.is_copying_in = true;
        std::string part;
        for (bool has_ended = false; !has_ended && !wire_.is_lost();) {
            const auto given = co_await pq::call_back(source);
            if (!given) co_return fail(given.error());
            std::string_view bytes = *given;
            has_ended = bytes.empty();
            do {
                const std::string_view piece = bytes.substr(0, part_bytes - part.size());
                part += piece;
                bytes.remove_prefix(piece.size());
                if (part.size() == part_bytes || has_ended) co_await put(part);
            } while (!bytes.empty() && !wire_.is_lost());
        }
        if (!wire_.is_lost() && PQputCopyEnd(wire_.get(), nullptr) != 1) wire_.lose_to_libpq();
        const pg::Result<std::size_t> count = co_await finish();
        if (count) co_return count;
        co_return fail(Errors::at(row_in(count.error()), count.error()));
    }

private:
    static constexpr int part_rows = 1024;

    [[nodiscard]] static pg::Error misuse(const char* words) {
        return Errors::with_state("0A000", words);
    }

    /// The last line of its context is the COPY's own, which after a colon quotes the whole row.
    [[nodiscard]] static std::string_view row_in(const pg::Error& error) noexcept {
        const std::string_view context = field_of(error.native_handle(), PG_DIAG_CONTEXT);
        const std::size_t line = context.starts_with("COPY ") ? 0 : context.find("\nCOPY ");
        if (line == context.npos) return {};
        return trimmed(context.substr(line, context.find(':', line) - line));
    }

    /// libpq gives each row as a result of its own. Those that have arrived are added to the first.
    /// The result that ends the statement goes to `last`.
    [[nodiscard]] Owned<PGresult> gather_rows(Owned<PGresult>& last) const {
        Owned<PGresult> part;
        std::size_t bytes = 0;
        for (int row = 0; row < part_rows && bytes < part_bytes && PQisBusy(wire_.get()) == 0;
             ++row) {
            Owned<PGresult> next(PQgetResult(wire_.get()));
            if (PQresultStatus(next.get()) != PGRES_SINGLE_TUPLE) {
                if (!next) wire_.lose_to_libpq();
                last = std::move(next);
                break;
            }
            const int columns = PQnfields(next.get());
            for (int column = 0; column < columns; ++column) {
                const int size = PQgetlength(next.get(), 0, column);
                const bool is_null = size == 0 && PQgetisnull(next.get(), 0, column) != 0;
                bytes += static_cast<std::size_t>(size);
                if (part && PQsetvalue(part.get(), row, column, PQgetvalue(next.get(), 0, column),
                                       is_null ? -1 : size) == 0)
                    throw std::bad_alloc();
            }
            if (!part) part = std::move(next);
            if (columns == 0) break;  // no value could add a row
        }
        return part;
    }

    /// Appends the rows of a COPY that have arrived. True after the last.
    [[nodiscard]] bool gather_lines(std::string& part) const {
        while (part.size() < part_bytes) {
            char* bytes = nullptr;
            const int size = PQgetCopyData(wire_.get(), &bytes, 1);
            const Owned<void> line(bytes);
            if (size < -1) wire_.lose_to_libpq();
            if (size <= 0) return size < 0;
            part.append(bytes, static_cast<std::size_t>(size));
        }
        return false;
    }

    Task<> put(std::string& part) {
        if (PQputCopyData(wire_.get(), part.data(), static_cast<int>(part.size())) != 1)
            wire_.lose_to_libpq();
        part.clear();
        // If the server keeps up, nothing else would suspend this task.
        if (wire_.flush()) co_await yield();
        while (!wire_.flush()) co_await wire_.await_input();
    }

    /// Sends the COPY, and waits until its data may flow. `usage` is for a statement of another
    /// kind.
    Task<pg::Result<void>> begin_copy(ExecStatusType direction, const char* usage) {
        // A simple query would run every statement in the text, but the server parses only one.
        const std::string& sql = command_.sql;
        const bool may_hold_two = sql.find_first_not_of("; \t\r\n", sql.find(';')) != sql.npos;
        if (may_hold_two) {
            const Reply parsed = co_await wire_.parse(sql.c_str());
            if (!parsed) co_return fail(parsed.error());
        }
        wire_.send_copy(sql.c_str());
        for (wire_.flush(); !wire_.is_lost() && PQisBusy(wire_.get()) != 0; wire_.flush())
            co_await wire_.await_input();
        if (wire_.is_lost()) co_return fail(wire_.loss());

        Owned<PGresult> first(PQgetResult(wire_.get()));
        const ExecStatusType status = PQresultStatus(first.get());
        if (status == direction) co_return {};
        if (status != PGRES_FATAL_ERROR) co_return fail(misuse(usage));
        const pg::Result<std::size_t> ended = co_await finish(std::move(first));
        co_return fail(ended.error());
    }

    /// Gives the count of rows. `last` is the statement's own result, if that has been taken from
    /// libpq.
    Task<pg::Result<std::size_t>> finish(Owned<PGresult> last = nullptr) {
        if (last) wire_.hear(std::move(last));
        Answers answers = co_await session_.finish_alone(command_);
        if (answers.error) co_return fail(*answers.error);
        if (!answers.is_whole || answers.rows.size() == 0) co_return fail(wire_.loss());
        co_return AsRows::of(answers.rows, 0).affected();
    }

    Session& session_;
    Wire& wire_;
    const Command& command_;
};

enum class FlowKind : unsigned char { stream, copy_out, copy_in };

/// The body of the transaction that a flow runs in, so that one which fails stores nothing.
template <FlowKind Kind, class Callback>
class FlowBody {
public:
    FlowBody(SharedSession::Self session, Command command, Callback callback)
        : session_(std::move(session)),
          command_(std::move(command)),
          callback_(std::move(callback)) {}

    Task<pg::Result<std::size_t>> operator()() {
        return SharedSession::run_alone(
            session_, command_, [this](Session& session, const char*&) { return run(session); });
    }

private:
    Task<pg::Result<std::size_t>> run(Session& session) {
        session_->note_flow();
        Flow flow(session, command_);
        if constexpr (Kind == FlowKind::stream) co_return co_await flow.stream(callback_);
        if constexpr (Kind == FlowKind::copy_out) co_return co_await flow.copy_out(callback_);
        if constexpr (Kind == FlowKind::copy_in) co_return co_await flow.copy_in(callback_);
    }

    SharedSession::Self session_;
    Command command_;
    Callback callback_;
};

template <FlowKind Kind, class Callback>
using Flowing = Transaction<FlowBody<Kind, std::decay_t<Callback>>>;

inline Task<pg::Result<void>> execute(SharedSession::Self self, Command script) {
    const auto run = [&script](Session& session, const char*& effect) {
        return session.execute(script, effect);
    };
    co_return co_await SharedSession::run_alone(std::move(self), script, run);
}

}  // namespace lend::detail::pq
