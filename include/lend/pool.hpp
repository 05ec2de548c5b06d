#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/balancer/balancer.hpp>
#include <lend/pool/blocking.hpp>
#include <lend/pool/keyed_pool.hpp>
#include <lend/pool/pool.hpp>
#include <lend/scheduler.hpp>

#include <lend/base/macros_on.hpp>
