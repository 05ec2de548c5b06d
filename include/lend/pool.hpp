#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/scheduler.hpp>  // first, which shortens the include chains in compile messages

#include <lend/balancer/balancer.hpp>
#include <lend/pool/batcher.hpp>
#include <lend/pool/blocking.hpp>
#include <lend/pool/keyed_pool.hpp>
#include <lend/pool/parse_options.hpp>
#include <lend/pool/pool.hpp>

#if !LEND_COMPILED
#include <lend/balancer/core/definitions.hpp>
#include <lend/pool/keyed/definitions.hpp>
#include <lend/pool/manager/definitions.hpp>
#endif

#include <lend/base/macros_on.hpp>
