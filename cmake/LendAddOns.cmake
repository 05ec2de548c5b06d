# Makes lend::postgres, lend::redis and lend::tls, for the headers of those names. A library that is
# missing is an error only for a project that links its target. The search keeps to variables of its
# own, so that it decides nothing for a project that finds these libraries itself.

if(TARGET lend::postgres)
    return()
endif()

# lend_add_on(NAME WHAT HEADER <file> LIBRARIES <name>... HINTS <prefix>... SUFFIXES <folder>...)
function(lend_add_on name what)
    cmake_parse_arguments(PARSE_ARGV 2 the "" HEADER "LIBRARIES;HINTS;SUFFIXES")
    add_library(lend::${name} INTERFACE IMPORTED GLOBAL)
    find_path(Lend_${name}_INCLUDE_DIR ${the_HEADER} HINTS ${the_HINTS}
              PATH_SUFFIXES include ${the_SUFFIXES})
    mark_as_advanced(Lend_${name}_INCLUDE_DIR)
    set(libraries "")
    foreach(library IN LISTS the_LIBRARIES)
        find_library(Lend_${library}_LIBRARY ${library} HINTS ${the_HINTS} PATH_SUFFIXES lib lib64)
        mark_as_advanced(Lend_${library}_LIBRARY)
        list(APPEND libraries "${Lend_${library}_LIBRARY}")
    endforeach()
    if("${Lend_${name}_INCLUDE_DIR};${libraries}" MATCHES "-NOTFOUND")
        # CMake quotes the name of a target that does not exist.
        target_link_libraries(lend::${name} INTERFACE lend::${name}-needs-${what})
    else()
        target_include_directories(lend::${name} INTERFACE "${Lend_${name}_INCLUDE_DIR}")
        target_link_libraries(lend::${name} INTERFACE lend::lend ${libraries})
    endif()
endfunction()

lend_add_on(postgres libpq-dev HEADER libpq-fe.h LIBRARIES pq HINTS ${PostgreSQL_ROOT}
            SUFFIXES postgresql pgsql include/postgresql)
lend_add_on(redis libhiredis-dev HEADER hiredis/read.h LIBRARIES hiredis HINTS ${hiredis_ROOT})
lend_add_on(tls libssl-dev HEADER openssl/ssl.h LIBRARIES ssl crypto
            HINTS ${OpenSSL_ROOT} ${OPENSSL_ROOT_DIR})
