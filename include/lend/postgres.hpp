#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/io.hpp>
#include <lend/pool.hpp>
#include <lend/postgres/connection.hpp>
#include <lend/postgres/listener.hpp>
#include <lend/postgres/pipeline.hpp>
#include <lend/postgres/pool.hpp>

#include <lend/base/macros_on.hpp>
