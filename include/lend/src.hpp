#pragma once

// Include it in one file of a program, and define LEND_COMPILED=1 for the others. They then neither
// parse nor compile the pool's slow path, the back ends and the background thread.

#ifndef LEND_COMPILED
#define LEND_COMPILED 1
#elif !LEND_COMPILED
#error "lend: include <lend/src.hpp> before lend's other headers, or define LEND_COMPILED=1"
#endif

#include <lend/base/macros_off.hpp>

#include <lend/base/config.hpp>

#undef LEND_DETAIL_DEFINE
#define LEND_DETAIL_DEFINE

#include <lend/balancer/core/definitions.hpp>
#include <lend/pool/keyed/definitions.hpp>
#include <lend/pool/manager/definitions.hpp>
#include <lend/scheduler/home/definitions.hpp>

#include <lend/base/macros_on.hpp>
