#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/simulator/explore.hpp>
#include <lend/simulator/simulator.hpp>
#include <lend/task.hpp>

#include <lend/base/macros_on.hpp>
