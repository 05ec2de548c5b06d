#pragma once

// Macros, so that `#if` can test them. The build and the packages read the version from here.
#define LEND_VERSION_MAJOR 1
#define LEND_VERSION_MINOR 2
#define LEND_VERSION_PATCH 0

/// One number to compare: 1.2.3 is 10203.
#define LEND_VERSION (LEND_VERSION_MAJOR * 10000 + LEND_VERSION_MINOR * 100 + LEND_VERSION_PATCH)

#define LEND_VERSION_STRING "1.2.0"
