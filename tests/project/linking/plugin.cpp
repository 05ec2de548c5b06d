// Reaches the right side as a plugin of a program that exports nothing.

#include <dlfcn.h>

#include <stdexcept>
#include <thread>

#include "side.hpp"

namespace lend::test::linking {

const Side& right() {
    static const Side& side = []() -> const Side& {
        void* const plugin = ::dlopen(LEND_TEST_PLUGIN, RTLD_NOW | RTLD_LOCAL);
        if (plugin == nullptr) throw std::runtime_error(::dlerror());
        const auto entry = reinterpret_cast<const Side* (*)()>(::dlsym(plugin, "plugin_side"));
        const Side& found = *entry();
        std::thread(found.home_thread).join();  // so the plugin may be the one to start it
        ::dlclose(plugin);
        return found;
    }();
    return side;
}

}  // namespace lend::test::linking
