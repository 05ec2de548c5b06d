# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sources this
# Finds what the scripts need, and gets what is missing from Debian's or Ubuntu's packages.
#
# Compilers, libraries and tools are installed. Servers are only unpacked, each in a folder of its
# own, because installing one would enable and start it as a system service.

unpacked=$root/build/servers
PATH=$PATH:/usr/sbin:$unpacked/redis-server/usr/bin:$unpacked/pgbouncer/usr/sbin
PATH=$PATH:$unpacked/prometheus/usr/bin

declare -A oldest_version=([g++]=12 [libasio-dev]=1.22 [libboost-dev]=1.81 [liburing-dev]=2.3)

# has_header HEADER [CONDITION]: whether the compiler finds it, and CONDITION then holds in an #if.
has_header() {
    printf '#include <%s>\n#if !(%s)\n#error\n#endif\n' "$1" "${2:-1}" |
        "${CXX:-c++}" -std=c++20 -E -x c++ - >/dev/null 2>&1
}

# Prints the folder of PostgreSQL's server programs, which Debian keeps off the PATH.
postgres_programs() {
    local initdb
    initdb=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V ||
        find "$unpacked/postgresql" -path '*/bin/initdb' 2>/dev/null | grep .) &&
        dirname "$(realpath "${initdb##*$'\n'}")"
}

will_do() { CXX=$1 has_header version '__GNUC__ >= 12 || __clang_major__ >= 14'; }

# Unless $CXX is set or c++ will do, sets $CXX to a compiler that will. Fails if there is none.
choose_compiler() {
    local compiler
    if [[ -n ${CXX:-} ]] || will_do c++; then return; fi
    for compiler in g++-{16..12} clang++ clang++-{22..14}; do
        if will_do "$compiler"; then export CXX=$compiler && return; fi
    done
    return 1
}

# Whether what a Debian package provides is here, however it was installed.
has_package() {
    case $1 in
        g++) choose_compiler ;;
        ninja-build) command -v ninja ;;
        liburing-dev) has_header liburing.h 'defined IORING_SETUP_DEFER_TASKRUN' ;;
        libboost-dev) has_header boost/version.hpp 'BOOST_VERSION >= 108100' ;;
        libasio-dev) has_header asio/version.hpp 'ASIO_VERSION >= 102200' ;;
        libhiredis-dev) has_header hiredis/read.h ;;
        libpoco-dev) has_header Poco/ObjectPool.h ;;
        libpqxx-dev) has_header pqxx/version ;;
        libsqlite3-dev) has_header sqlite3.h ;;
        libssl-dev) has_header openssl/ssl.h ;;
        libuv1-dev) has_header uv.h ;;
        qt6-base-dev) compgen -G '/usr/lib*/*/cmake/Qt6Core' ;;
        g++-mingw-w64-x86-64-posix) command -v x86_64-w64-mingw32-g++-posix ;;
        g++-aarch64-linux-gnu) command -v aarch64-linux-gnu-g++ ;;
        musl) compgen -G '/lib/ld-musl-*' ;;
        qemu-user) command -v qemu-aarch64 ;;
        catch2) has_header catch2/catch_version_macros.hpp || has_header catch2/catch.hpp ;;
        libpq-dev) command -v pg_config && [[ -f $(pg_config --includedir)/libpq-fe.h ]] ;;
        postgresql) postgres_programs ;;
        prometheus) command -v promtool ;;
        llvm-19) command -v llvm-symbolizer-19 ;;
        libclang-rt-19-dev) compgen -G "$(clang-19 -print-resource-dir)/lib/*/libclang_rt.tsan*" ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# The one flag with which a program uses io_uring, or goes without where liburing will not do.
backend_flag() { has_package liburing-dev && echo -luring || echo -DLEND_USE_IO_URING=0; }

# Prints the version that apt would install, or fails if it knows of none.
candidate_of() { apt-cache policy "$1" | sed -En 's/^  Candidate: ([0-9]+:)?([0-9].*)/\2/p' | grep .; }

# Prints this system's names for what `has_package` calls $1. Fails if all that it has is too old.
apt_names() {
    local version
    if version=$(candidate_of "$1") && dpkg --compare-versions "$version" lt "${oldest_version[$1]:-0}"; then
        case $1 in
            g++) echo g++-12 ;;
            libboost-dev) candidate_of libboost1.81-dev >/dev/null && echo libboost1.81-dev ;;
            *) false ;;
        esac
        return
    fi
    case $1 in
        redis-server) echo redis-server redis-tools ;;
        postgresql) echo "postgresql-${version%%+*}" "postgresql-client-${version%%+*}" ;;
        prometheus) candidate_of promtool >/dev/null && echo promtool || echo prometheus ;;
        *) echo "$1" ;;
    esac
}

is_server() { [[ $1 =~ ^(pgbouncer|postgresql|prometheus|redis-server)$ ]]; }

# Prints the shared libraries that these packages need and this system lacks.
libraries_for() {
    apt-get install --simulate --no-install-recommends "$@" |
        awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^libjs|-perl$/ { print $2 }'
}

# unpack SERVER: the folder appears whole or not at all.
unpack() {
    local folder archive names
    mkdir -p "$unpacked"
    folder=$(mktemp -d -p "$unpacked")
    read -ra names < <(apt_names "$1")
    quietly env --chdir="$folder" apt-get download "${names[@]}"
    for archive in "$folder"/*.deb; do dpkg --extract "$archive" "$folder/files"; done
    rm -rf "${unpacked:?}/$1"
    mv "$folder/files" "$unpacked/$1"
    rm -r "$folder"
}

# need PACKAGE...: gets those that are missing, or names them where it cannot. One that this system
# has only in too old a version is left out, and CMake then skips what would use it.
need() {
    local package names missing=() to_install=() to_unpack=()
    local apt=(flock /var/lib/apt env LC_ALL=C DEBIAN_FRONTEND=noninteractive apt-get)
    for package; do
        has_package "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || die "please install these (Debian's names): ${missing[*]}"
    for package in "${missing[@]}" ''; do
        [[ $package ]] || return 0
        if apt_names "$package" >/dev/null; then break; fi
    done

    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "please run this as root, or install: ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    echo "Missing: ${missing[*]}. Updating apt's lists."
    # One unreachable source fails the update, though the others may have all we need.
    "${apt[@]}" update -qq || true
    for package in "${missing[@]}"; do
        if ! read -ra names < <(apt_names "$package"); then
            echo "Going without $package: this system has none from ${oldest_version[$package]} on."
        elif ! candidate_of "${names[0]}" >/dev/null; then
            die "apt knows of no package $package on this system"
        elif is_server "$package"; then
            to_unpack+=("$package")
            mapfile -t -O "${#to_install[@]}" to_install < <(libraries_for "${names[@]}")
        else
            to_install+=("${names[@]}")
        fi
    done

    ((${#to_install[@]} == 0)) || echo "Installing, with what they depend on: ${to_install[*]}"
    ((${#to_unpack[@]} == 0)) || echo "Unpacking in build/servers, with no service: ${to_unpack[*]}"
    ((${#to_install[@]} == 0)) ||
        quietly "${apt[@]}" install -y --no-install-recommends -o DPkg::Lock::Timeout=120 "${to_install[@]}"
    for package in "${to_unpack[@]}"; do unpack "$package"; done
}

# need_toolchain [PACKAGE...]: what every build needs, and these. It may set $CXX.
need_toolchain() {
    if [[ -n ${CXX:-} ]]; then
        command -v "$CXX" >/dev/null || die "CXX is '$CXX', which is not a program"
        will_do "$CXX" || die "$CXX will not do: set CXX to GCC 12, Clang 14 or a later one"
    fi
    need g++ cmake ninja-build liburing-dev "$@"
    choose_compiler || die "found no compiler that will do: set CXX to GCC 12, Clang 14 or a later one"
}

# For a script that cannot go without a package, however old the system.
insist_on() { has_package "$1" || die "this needs $1 ${oldest_version[$1]:-} or later"; }

# from_conda_forge FOLDER PACKAGE...: for what Debian has only in too old a version.
from_conda_forge() {
    command -v micromamba >/dev/null ||
        die "please put micromamba on the PATH: it is one file, and its manual's page" \
            "\"Micromamba Installation\" says how to get it; so does: conda install -c conda-forge micromamba"
    quietly micromamba create --yes --prefix "$1" --override-channels -c conda-forge "${@:2}"
}
