// The usual mistakes, one to a compilation. `run` picks one and reads what the compiler says.
#include <lend/pool.hpp>
#include <lend/sync.hpp>

#ifdef ASIO
#include <utility>

#include <boost/asio/awaitable.hpp>

boost::asio::awaitable<void> in_asio(lend::Pool<int> pool) { auto lease = co_await pool.acquire(); }
#endif

#include <mutex>
#include <string>
#include <type_traits>

struct Name {
    std::string text;
    bool operator==(const Name&) const = default;
};

template <>
struct std::hash<Name> {
    std::size_t operator()(const Name& name) const noexcept { return name.text.size(); }
};

enum class ParseError : unsigned char { bad };
lend::Task<lend::Result<int, ParseError>> parse();

lend::Task<lend::Result<int, ParseError>> parse_in_time([[maybe_unused]] lend::Pool<int> pool) {
#if defined(WITHIN)
    co_return co_await parse().within(std::chrono::seconds(1));
#elif defined(WITH)
    co_return co_await pool.with([](int&) { return parse(); });
#else
    const auto parsed = co_await parse().within(std::chrono::seconds(1));
#ifdef WITHIN_ERROR
    if (!parsed) co_return lend::fail(parsed.error());
#endif
    co_return parsed.value();
#endif
}

lend::Task<> use(lend::Pool<int> pool, [[maybe_unused]] std::string text) {
    auto lease = co_await pool.acquire();
#if defined(OPEN)
    pool = lend::Pool<int>::of(1, [] { return std::string(); });
#elif defined(FAILURE)
    pool = lend::Pool<int>::of(1, parse);
#elif defined(REUSABLE)
    pool =
        lend::Pool<int>::of(1, [] { return 1; }, [](int&) -> lend::Task<bool> { co_return true; });
#elif defined(COPY)
    [[maybe_unused]] auto copy = *lease;
#elif defined(COPY_RESULT)
    [[maybe_unused]] auto copy = lease;
#elif defined(IGNORE)
    pool.acquire();
#elif defined(UNAWAITED)
    auto unawaited = pool.acquire().within(std::chrono::seconds(1));
    unawaited->give_back();
#elif defined(UNAWAITED_TEST)
    if (!pool.with([](int& number) { return number; })) co_return;
#elif defined(UNAWAITED_VALUE)
    [[maybe_unused]] const int number = parse().value();
#elif defined(UNAWAITED_RETURN)
    const auto pass_on = []() -> lend::Task<lend::Result<int, ParseError>> { co_return parse(); };
#elif defined(LEASE)
    const auto done = co_await pool.with([](lend::Lease<int>& own) { return own.resource(); });
#elif defined(LEASE_BY_VALUE)
    const auto done = co_await pool.with({.tag = 1}, [](lend::Lease<int>) {});
#elif defined(IMMOVABLE)
    const auto locks = lend::Pool<std::mutex>::of(1, [] { return 1; });
#elif defined(TEMPORARY_KEY)
    const auto keyed = lend::KeyedPool<Name, int>::of(1, 1, [](const Name&) { return 1; });
    auto other = co_await keyed.acquire(Name{text});
#elif defined(TEMPORARY_ITEM)
    lend::Channel<Name> channel(1);
    auto sent = co_await channel.send(Name{text});
#elif defined(TEMPORARY_BLOCKING)
    auto size = co_await pool.with(lend::blocking([text](int&) { return text.size(); }));
#elif defined(NAMED_BLOCKING)
    const auto work = [text](int&) { return text.size(); };
    const auto wrapped = lend::blocking([text](int&) { return text.size(); });
    auto size = co_await pool.with(lend::blocking(work));
    size = co_await pool.with(wrapped);
    pool = lend::Pool<int>::of(1, lend::blocking([text] { return std::stoi(text); }));
#elif defined(TEMPORARY)
    co_await lend::scope([text](lend::Scope&) -> lend::Task<> { co_return; });
#endif
}

static_assert(!std::is_copy_constructible_v<lend::Lease<int>>);
static_assert(!std::is_copy_assignable_v<lend::Lease<int>>);

// No message may come at the price of a conversion, which would make this ambiguous.
using Parsed = lend::Result<int, ParseError>;
static_assert(
    std::is_same_v<std::common_type_t<Parsed, lend::Result<Parsed>>, lend::Result<Parsed>>);

#ifdef HEALTHY
const lend::MemberOptions tested{.healthy = [](auto&) { return true; }};
#endif

#if defined(ENCODE) || defined(DECODE)
#include <lend/postgres.hpp>

lend::Task<> query(lend::pg::Connection& db, [[maybe_unused]] ParseError value) {
#ifdef ENCODE
    const auto rows = co_await db.query("SELECT $1", value);
#else
    const auto rows = co_await db.query("SELECT 1");
    [[maybe_unused]] const auto all = rows->as<int, ParseError>();
#endif
}
#endif
