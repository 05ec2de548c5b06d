#include <string>

#include "support/tended.hpp"

namespace lend::test::parse_rules {

TEST_CASE("options read the same however people type them") {
    for (const char* text :
         {"maximum=8 acquire_timeout=1500ms retry_opens=true reuse=oldest_first name=db",
          "MAXIMUM = 8, Acquire-Timeout = 1.5 s, RETRY_OPENS = On, reuse = Oldest-First, name = "
          "\"db\"",
          "\xEF\xBB\xBF# a pool\r\nmaximum: 8  # at most\r\n\r\n; old = 1\r\nacquireTimeout: 1 s "
          "500 ms // or so\r\nretry-opens: yes\r\nreuse: fifo\r\nname: 'db'\r\n",
          "name=x;name=db;maximum=+8;acquire_timeout=0.025min;retry_opens=1;reuse=oldestfirst;",
          "\tmaximum\t=\xC2\xA0"
          "8\xC2\xA0"
          "acquire_timeout=1.5\xC2\xA0seconds retry_opens=TRUE reuse=oldest_first name=db\n"}) {
        CAPTURE(text);
        const PoolOptions options = parse_options(text, {.min_idle = 2}).value();
        CHECK((options.maximum == 8 && options.acquire_timeout == 1500ms && options.retry_opens &&
               options.name == "db"));
        CHECK((options.reuse == Reuse::oldest_first && options.min_idle == 2 &&
               options.hook_timeout == 5s));
    }
    CHECK(parse_options(nullptr, {.maximum = 3}).value().maximum == 3);
    CHECK(parse_options(" # nothing").value().maximum == 10);
    CHECK(parse_options("name= maximum=2").value().name.empty());
}

TEST_CASE("every option that is a number, a time or a choice can be typed") {
    const PoolOptions o = parse_options(
                              "maximum=20 min_idle=1 max_idle=2 max_waiters=3 max_opening=4 "
                              "max_uses=5 fail_fast_after=6 reserved=7 "
                              "acquire_timeout=1us open_timeout=2ms hook_timeout=0.1s "
                              "idle_timeout=4m max_lifetime=1h30min check_after=0 keepalive=1d "
                              "shed_after=8ns leak_after=9s backoff=10s max_backoff=11s "
                              "min_lifetime=12s reset_unsettled=on hooks_at_caller=on confined=off")
                              .value();
    CHECK(std::array{o.maximum, o.min_idle, o.max_idle, o.max_waiters, o.max_opening, o.max_uses,
                     o.fail_fast_after,
                     o.reserved} == std::array<std::ptrdiff_t, 8>{20, 1, 2, 3, 4, 5, 6, 7});
    CHECK(
        (std::array{o.acquire_timeout, o.open_timeout, o.hook_timeout, o.idle_timeout,
                    o.max_lifetime, o.check_after, o.keepalive, o.shed_after, o.leak_after,
                    o.backoff, o.max_backoff, o.min_lifetime} ==
         std::array<Duration, 12>{1us, 2ms, 100ms, 4min, 90min, 0s, 24h, 8ns, 9s, 10s, 11s, 12s}));
    CHECK((o.reset_unsettled && o.hooks_at_caller && !o.confined));

    const PoolOptions open =
        parse_options(
            "max_uses=Unlimited open_timeout=forever hook_timeout=" + std::string(400, '9') + 'h',
            o)
            .value();
    CHECK((open.max_uses == unlimited && open.open_timeout == forever &&
           open.hook_timeout == forever));
}

TEST_CASE("an option that is unknown, malformed or refused is an error that names it") {
    for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
             {"maximun=8", "there is no option \"maximun\""},
             {"=8", "there is no option \"=8\""},
             {"max_uses=1,000", "no option \"000\", after max_uses"},
             {"max_waiters=none", "max_waiters must be 0 or unlimited"},
             {"maximum 8", "maximum needs a value"},
             {"maximum=\nmin_idle=1", "maximum must be a whole number"},
             {"maximum=8.5", "maximum must be a whole number, or unlimited, not \"8.5\""},
             {"maximum=0", "maximum must be at least 1"},
             {"maximum=99999999999999999999", "maximum must be"},
             {"acquire_timeout=500 maximum=8", "acquire_timeout must be a time with a unit"},
             {"keepalive=1,5s", "keepalive must be a time"},
             {"keepalive=1.2.3s", "keepalive must be"},
             {"keepalive=-1s", "keepalive must be"},
             {"keepalive=2 weeks", "not \"2 weeks\""},
             {"keepalive=0s", "keepalive must be above zero"},
             {"min_idle=11", "min_idle must not be above maximum"},
             {"retry_opens=maybe", "true or false"},
             {"reuse=random", "newest_first or"},
             {"name=\"db\nmaximum=1\"", "name has a quote"},
             {"confined=true", "confined needs a home"},
             {std::string("m\0a\0", 4), "UTF-8"},
             {"\x1b[31m=1", "\\x1b"}}) {
        const std::string error = parse_options(text).error();
        CAPTURE(text, error);
        CHECK(mentions(error, words));
    }
}

TEST_CASE("to turn off an option that is off at zero sets it to zero") {
    const PoolOptions o =
        parse_options("min_lifetime=off min_idle=none reserved=None max_idle=off keepalive=none",
                      {.min_idle = 1, .keepalive = 1s, .min_lifetime = 1s, .reserved = 1})
            .value();
    CHECK((o.min_lifetime == Duration() && o.min_idle == 0 && o.reserved == 0));
    CHECK((o.max_idle == unlimited && o.keepalive == forever));
}

}  // namespace lend::test::parse_rules
