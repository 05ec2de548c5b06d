#include "side.hpp"

#include <chrono>
#include <utility>

namespace lend::test::linking {
namespace {

Task<Executor*> call(void (*inside)()) {
    inside();
    co_return Executor::current();
}

Task<std::thread::id> tell_thread() { co_return std::this_thread::get_id(); }

std::thread::id home_thread() {
    return Pool<std::thread::id>::of(1, tell_thread).acquire().wait().value().resource();
}

Task<Acquired> acquire(Pool<std::string> pool) {
    co_return co_await pool.acquire().within(std::chrono::milliseconds(1));
}

}  // namespace

const Side& SIDE() {
    static const Side side{
        .language = __cplusplus,
        .result_size = sizeof(Acquired),
        .code = [](Errc kind) { return make_error_code(kind); },
        .current = [] { return Executor::current(); },
        .run = [](void (*inside)()) { return run(call(inside)); },
        .home_thread = home_thread,
        .make_pool = [] { return Pool<std::string>::of(1, [] { return std::string("it"); }); },
        .acquire = acquire,
        .finish = [](Task<Acquired> task) { return run(std::move(task)); },
        .give_back = [](Lease<std::string> lease) { lease.give_back(); },
    };
    return side;
}

}  // namespace lend::test::linking

extern "C" [[gnu::visibility("default"), gnu::weak]] const lend::test::linking::Side*
plugin_side() {
    return &lend::test::linking::SIDE();
}
