#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/io.hpp>
#include <lend/pool.hpp>
#include <lend/redis/pipeline.hpp>
#include <lend/redis/pool.hpp>

#include <lend/base/macros_on.hpp>
