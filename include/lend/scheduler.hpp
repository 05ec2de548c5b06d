#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/scheduler/group.hpp>
#include <lend/scheduler/host_executor.hpp>
#include <lend/scheduler/run.hpp>
#include <lend/scheduler/scheduler.hpp>
#include <lend/scheduler/thread_pool.hpp>
#include <lend/task.hpp>

#include <lend/base/macros_on.hpp>
