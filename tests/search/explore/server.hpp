#pragma once

#include <functional>
#include <lend/pool.hpp>
#include <limits>
#include <memory>
#include <string_view>

#include "search/explore/trial.hpp"

namespace lend::test::trials {

/// The far side of a pool: what each resource is doing, as its hooks and its holders report it.
struct Server : Verdict {
    enum class Doing { nothing, opening, lent, checking, tending, gone };

    using Time = std::chrono::steady_clock::time_point;

    struct Life {
        int key;
        std::size_t number;  // in the order that opens began
        Doing doing = Doing::opening;
        int uses = 0;
        int closes = 0;
        int unfit_after = std::numeric_limits<int>::max();  // no later ticket may be lent it
        bool opened = false;
        bool is_urgent = false;  // its last holder had a priority above 0
        bool stalled = false;    // a caller has timed out waiting for what it is doing
        Time busy_since = now();
        Time opened_at{};
        Time good_at{};  // when it was last opened, used, reset or checked
        bool good_by_hook = true;
    };

    /// With no key, of all keys.
    [[nodiscard]] std::ptrdiff_t count(Doing doing, int key = -1) const {
        return std::count_if(alive.begin(), alive.end(), [&](const Life* life) {
            return life->doing == doing && (key < 0 || life->key == key);
        });
    }

    /// The opens and checks that a waiter may count on.
    [[nodiscard]] std::ptrdiff_t supply(int key) const {
        return std::count_if(alive.begin(), alive.end(), [&](const Life* life) {
            return life->key == key && !life->stalled &&
                   (life->doing == Doing::opening || life->doing == Doing::checking);
        });
    }

    /// What an awaitable hook takes. Now and then it outlasts every caller's limit.
    [[nodiscard]] Task<> take_time() const {
        if (stalls_one_in > 0 && one_in(stalls_one_in)) co_await sleep(40ms);
        co_await dawdle();
    }

    [[nodiscard]] std::ptrdiff_t held_by(int key) const {
        return std::count_if(alive.begin(), alive.end(),
                             [&](const Life* life) { return life->key == key; });
    }

    void end(Life& life) {
        expect(std::erase(alive, &life) == 1, "a resource is destroyed once");
        life.doing = Doing::gone;
    }

    /// False for a failure, which may be an exception instead.
    [[nodiscard]] bool succeeds() const {
        if (fails_one_in == 0 || !one_in(fails_one_in)) return true;
        if (erratic && one_in(2)) throw std::runtime_error("hook");
        return false;
    }

    std::deque<Life> lives;
    std::vector<Life*> alive;
    std::function<void()> in_user_code = [] {};
    int fails_one_in = 0;
    int stalls_one_in = 0;
    bool erratic = false;  // hooks take time, and throw
    bool closes = false;
};

class Thing {
public:
    Thing(std::shared_ptr<Server> server, int key)
        : server_(std::move(server)),
          life_(&server_->lives.emplace_back(Server::Life{key, server_->lives.size()})) {
        server_->alive.push_back(life_);
        server_->in_user_code();
    }
    Thing(Thing&&) noexcept = default;
    Thing& operator=(Thing&&) = delete;

    ~Thing() {
        if (!server_) return;
        server_->in_user_code();
        server_->expect(life_->doing == Server::Doing::nothing || !life_->opened,
                        "no resource is destroyed while in use");
        server_->expect(life_->closes == (server_->closes && life_->opened ? 1 : 0),
                        "close runs once on every drop");
        server_->end(*life_);
    }

    [[nodiscard]] Server::Life& life() const { return *life_; }

    Result<Thing> finish_opening() && {
        if (!server_->succeeds()) return fail(std::make_error_code(std::errc::connection_refused));
        life_->opened = true;
        life_->opened_at = life_->good_at = now();
        life_->doing = Server::Doing::nothing;
        return std::move(*this);
    }

    /// Before a `detach`: the pool no longer answers for it.
    void disown() { std::exchange(server_, nullptr)->end(*life_); }

private:
    std::shared_ptr<Server> server_;
    Server::Life* life_;
};

/// One holder or hook at work on a resource. Unless it ends well, the resource must go.
class Use {
public:
    Use(Server& server, Server::Life& life, Server::Doing doing) : life_(life) {
        server.expect(life.doing == Server::Doing::nothing, "one holder per resource");
        life.doing = doing;
        life.stalled = false;
        life.busy_since = now();
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    ~Use() {
        life_.good_by_hook = life_.doing != Server::Doing::lent;
        life_.doing = Server::Doing::nothing;
        if (!ends_well) life_.unfit_after = 0;
        if (proves_it_good) life_.good_at = now();
    }

    bool ends_well = false;
    bool proves_it_good = true;

private:
    Server::Life& life_;
};

inline Task<Result<Thing>> open_slowly(std::shared_ptr<Server> server, int key) {
    Thing thing(server, key);
    if (server->erratic) co_await server->take_time();
    co_return std::move(thing).finish_opening();
}

inline bool tend(Server& server, Thing& thing, bool proves_it_good = true) {
    Use use(server, thing.life(), Server::Doing::tending);
    use.proves_it_good = proves_it_good;
    server.in_user_code();
    return use.ends_well = server.succeeds();
}

inline Task<bool> tend_slowly(Server& server, Thing& thing, Server::Doing doing) {
    Use use(server, thing.life(), doing);
    server.in_user_code();
    if (server.erratic) co_await server.take_time();
    co_return use.ends_well = server.succeeds();
}

/// `letters` picks hooks: u for reusable, c(heck), r(eset), x for close. A capital makes one
/// awaitable, and `O` does so for open.
template <class Hooks>
Hooks hooks_of(const std::shared_ptr<Server>& s, std::string_view letters) {
    using Doing = Server::Doing;
    const auto has = [letters](char letter) { return letters.find(letter) != letters.npos; };
    const auto plain = [s](Thing& thing) { return tend(*s, thing); };
    const auto closing = [](Thing& thing) -> Thing& {
        ++thing.life().closes;
        thing.life().unfit_after = 0;
        return thing;
    };
    Hooks hooks;
    hooks.open = [s](auto... key) { return Thing(s, (0 + ... + key)).finish_opening(); };
    if (has('O')) hooks.open = [s](auto... key) { return open_slowly(s, (0 + ... + key)); };
    if (has('u')) hooks.reusable = [s](Thing& t) { return tend(*s, t, false); };
    if (has('c')) hooks.check = plain;
    if (has('r')) hooks.reset = plain;
    if (has('x')) hooks.close = [=](Thing& t) { return tend(*s, closing(t)); };
    if (has('C')) hooks.check = [s](Thing& t) { return tend_slowly(*s, t, Doing::checking); };
    if (has('R')) hooks.reset = [s](Thing& t) { return tend_slowly(*s, t, Doing::tending); };
    if (has('X')) {
        hooks.close = [=](Thing& t) { return tend_slowly(*s, closing(t), Doing::tending); };
    }
    s->closes = has('x') || has('X');
    return hooks;
}

}  // namespace lend::test::trials
