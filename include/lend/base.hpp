#pragma once

#include <lend/base/macros_off.hpp>

#include <lend/base/duration.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/result.hpp>
#include <lend/base/try.hpp>

#include <lend/base/macros_on.hpp>
