// The README's program on Boost.Asio, whose pool is a channel of idle resources. It includes only
// the parts of Asio that it uses, which is faster than <boost/asio.hpp>.
#include <chrono>
#include <iostream>
#include <utility>
// After <utility>, which some versions of Asio use without including it.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/experimental/concurrent_channel.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace asio = boost::asio;
using namespace asio::experimental::awaitable_operators;
using namespace std::chrono_literals;

struct Connection {
    int number;
};

using Pool = asio::experimental::concurrent_channel<void(boost::system::error_code, Connection)>;

asio::awaitable<int> query(Pool& pool) {
    const Connection connection = co_await pool.async_receive(asio::use_awaitable);
    asio::steady_timer timer(pool.get_executor(), 10ms);
    co_await timer.async_wait(asio::use_awaitable);
    pool.try_send(boost::system::error_code(), connection);
    co_return connection.number;
}

asio::awaitable<void> request(Pool& pool) {
    asio::steady_timer timer(pool.get_executor(), 1s);
    auto served = co_await (query(pool) || timer.async_wait(asio::use_awaitable));
    std::cout << "served by connection " << std::get<0>(served) << '\n';
}

int main() {
    asio::io_context io;
    Pool pool(io, 2);
    for (int i = 1; i <= 2; ++i) pool.try_send(boost::system::error_code(), Connection{i});
    for (int i = 0; i < 3; ++i) asio::co_spawn(io, request(pool), asio::detached);
    io.run();
}
