#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/base.hpp>
#include <lend/task/all.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/on.hpp>
#include <lend/task/scope.hpp>
#include <lend/task/shield.hpp>
#include <lend/task/sleep.hpp>
#include <lend/task/task.hpp>
#include <lend/task/time_left.hpp>

#if !LEND_COMPILED
#include <lend/scheduler/home/definitions.hpp>  // where another library's coroutine waits
#endif

#include <lend/base/macros_on.hpp>
