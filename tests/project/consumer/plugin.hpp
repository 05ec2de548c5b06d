#pragma once

#include <lend/lend.hpp>
#include <string>

using Lengths = lend::KeyedPool<std::string, std::size_t>;
using Borrow = lend::Task<std::size_t> (*)(Lengths pool, lend::Executor& host);
