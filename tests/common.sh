# shellcheck shell=bash
# What the run scripts share. Sourcing it sets $root and $scratch; on exit, $scratch is removed
# and the servers that the script started are stopped.

set -euo pipefail

# The scripts read what apt, compilers and servers print, so none of that may be translated.
export LC_ALL=C

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
program=$(basename "$(cd "$(dirname "$0")" && pwd)")/$(basename "$0")
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
scratch=$(mktemp -d)

die() {
    printf '%s: %s\n' "$program" "${*//[[:cntrl:]]/ }" >&2
    exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
    "$@" >"$scratch/output" 2>&1 || {
        cat "$scratch/output" >&2
        die "this failed: $*"
    }
}

# shellcheck source=tests/packages.sh
source "$root/tests/packages.sh"
# shellcheck source=tests/servers.sh
source "$root/tests/servers.sh"

trap 'stop_servers; rm -rf "$scratch"' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# build PRESET [TARGET]: configures and builds in $build_dir.
build() {
    build_dir=$root/build/$1
    local quick=()
    if [[ -n ${LEND_TEST_QUICK_BUILD:-} ]]; then # the script tests need no speed from what they build
        # At -O0, GCC 12 would compile every coroutine in the headers, used or not.
        build_dir+=-quick quick=("-DCMAKE_CXX_FLAGS=-Og ${CXXFLAGS:-}" -DLEND_PRECOMPILE_EXAMPLES=ON)
    fi
    # CMake would keep the first $CXX that it saw in this folder.
    [[ $(cat "$build_dir/compiler" 2>/dev/null) == "${CXX:-}" ]] || rm -f "$build_dir/CMakeCache.txt"
    quietly cmake -S "$root" -B "$build_dir" --preset "$1" "${quick[@]}"
    echo "${CXX:-}" >"$build_dir/compiler"
    cmake --build "$build_dir" --parallel "$jobs" --target "${2:-all}" |
        sed -u '/^ninja: no work to do/d; /Re-checking globbed directories/d'
}
