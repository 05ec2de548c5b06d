#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/pool.hpp>
#include <lend/workers/budget.hpp>
#include <lend/workers/elastic_pool.hpp>
#include <lend/workers/needs.hpp>
#include <lend/workers/task_pool.hpp>

#if LEND_PORTABLE
#include <lend/io/unavailable.hpp>
#else
#include <lend/workers/process_pool.hpp>
#endif

#include <lend/base/macros_on.hpp>
