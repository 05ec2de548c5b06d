// A program in compiled mode, which shares a pool with a plugin that it is given the path of.
#include <dlfcn.h>

#include <iostream>

#include "plugin.hpp"

int main(int, char** arguments) {
    void* const plugin = ::dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    if (plugin == nullptr) throw std::runtime_error(::dlerror());
    const auto* const borrow = static_cast<const Borrow*>(::dlsym(plugin, "plugin_borrow"));

    const auto lengths = Lengths::of(2, 1, [](const std::string& key) { return key.size(); });
    lend::Scheduler scheduler;
    const std::size_t sum = scheduler.run((*borrow)(lengths, scheduler));
    lengths.reconfigure([](lend::PoolOptions& options) { options.max_idle = 0; });
    std::cout << sum << " from " << lengths.stats().acquired << " leases, " << lengths.describe();
}
