#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/base.hpp>
#include <lend/scheduler/home/background.hpp>
#include <lend/scheduler/home/posted_loop.hpp>  // where another library's coroutine waits
#include <lend/task/all.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/on.hpp>
#include <lend/task/scope.hpp>
#include <lend/task/shield.hpp>
#include <lend/task/sleep.hpp>
#include <lend/task/task.hpp>
#include <lend/task/time_left.hpp>

#include <lend/base/macros_on.hpp>
