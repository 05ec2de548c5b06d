// The names that the manual's signatures use: a stand-in for each type that the reader supplies,
// and an object of each of lend's.
#pragma once

#include <lend/lend.hpp>
#include <lend/postgres.hpp>
#include <lend/prometheus.hpp>
#include <lend/redis.hpp>
#include <lend/simulator.hpp>
#include <lend/tls.hpp>
#include <utility>

#include <lend/asio.hpp>

namespace lend::manual {

using namespace std::chrono_literals;
namespace asio = detail::net;

struct Resource {};
struct Failure {};
using Key = std::string;
using T = double;
using U = char;
using E = std::error_code;
using A = Task<T>;
using B = Task<U>;
using Args = int;

using Open = Result<Resource, Failure> (*)();
using OpenKey = Resource (*)(const Key&);
using Reusable = bool (*)(Resource&);
using Work = T (*)(Resource&);
using Fallible = Task<Result<T, E>> (*)(Resource&);
using IsStale = bool (*)(const E&);
using Judge = OnError (*)(const E&);
using Change = void (*)(PoolOptions&);
using Callback = void (*)();
using OnResult = void (*)(T);
using OnException = void (*)(std::exception_ptr);
using WakeAt = void (*)(std::chrono::steady_clock::time_point);
using F = T (*)(Args);
using MakeTask = Task<> (*)(Args);
using ScopeBody = A (*)(Scope&);
using MemberBody = Task<> (*)(Member&);
using TestBody = void (*)(Simulator&);
using TransactionBody = Task<pg::Result<T>> (*)();
using Handshake = Task<bool> (*)(Process&);
using CommandFor = Command (*)(const Key&);

extern Pool<Resource, Failure> pool;
extern KeyedPool<Key, Resource, Failure> keyed;
extern Balancer<Resource, Failure> servers;
extern Lease<Resource> lease;
extern PoolError<Failure> error;
extern Result<T, E> result;
extern Duration duration;
extern A a;
extern Scope group;
extern Executor& executor;
extern Scheduler scheduler;
extern SchedulerGroup schedulers;
extern HostExecutor home;
extern Ticket ticket;
extern Simulator sim;
extern Listener listener;
extern Socket socket;
extern TlsSocket tls;
extern Process process;
extern Permits permits;
extern Permit permit;
extern Channel<T> channel;
extern ThreadPool threads;
extern TaskPool tasks;
extern ElasticPool members;
extern Member me;
extern Dependency dependency;
extern PerMember<T> values;
extern SharedValue<T> shared;
extern Budget budget;
extern Share share;

/// Each page's signatures are checked in a namespace of that page's name.
namespace postgres {

extern pg::Connection connection;
using OnRows = void (*)(const pg::Rows&);
using Sink = void (*)(std::string_view);
using Source = std::string (*)();

extern pg::Listener events;
extern pg::Pipeline pipeline;
extern pg::Rows rows;
extern pg::Error error;

}  // namespace postgres

namespace batching {

struct Request {};
struct Reply {};
using Error = std::error_code;
extern Batcher<Request, Reply, Error> batcher;
extern Batch<Request, Reply, Error> batch;

}  // namespace batching

namespace redis_page {

extern redis::Connection connection;
extern redis::Pipeline pipeline;
extern redis::Reply reply;
extern redis::Error error;

}  // namespace redis_page
}  // namespace lend::manual
