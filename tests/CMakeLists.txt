set(LEND_TEST_LAYERS ".*" CACHE STRING "A regular expression for the folders whose tests are built")
set(LEND_TEST_MODES "epoll;seccomp;ring-5.19;ring-plain" CACHE STRING "Other back ends to test on")
option(LEND_TEST_SIMULATED "Also build pool/simulated, whose tests need no thread and no scheduler" ON)
option(LEND_TEST_PROJECT "Also test the package, the manual, the examples and the scripts" ON)
option(LEND_TEST_POSTGRES "Also test <lend/postgres.hpp>, <lend/redis.hpp> and <lend/tls.hpp>" ON)
option(LEND_TEST_EXPLORE "Also run the exhaustive and seeded simulations" ON)
option(LEND_TEST_ASIO "Also test the Asio adapter" ON)
option(LEND_TEST_STANDALONE "Also run the programs that measure memory and allocations" ON)
option(LEND_TEST_COMPILER "Also test compile messages, and linking across modes and libraries" ON)
set(LEND_TEST_BATCH 60 CACHE STRING "Test files per translation unit; fewer suit more cores")
set(LEND_TEST_TIMEOUT 300 CACHE STRING "Seconds after which a test counts as hung")

set(unportable "^$")
if(LEND_PORTABLE OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set(IS_PORTABLE ON)
    set(unportable "/(ending|process_.*|prometheus|redis|refusal|teardown)_test.cpp$")
    set(LEND_TEST_MODES "")
    foreach(part PROJECT POSTGRES STANDALONE COMPILER)
        set(LEND_TEST_${part} OFF)
    endforeach()
endif()

if(NOT TARGET Catch2::Catch2)
    find_package(Catch2 REQUIRED)
endif()
list(APPEND CMAKE_MODULE_PATH "${Catch2_DIR}")
include(Catch)

# Most of a test file's compile time goes to the headers and templates that all of them share.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE ${LEND_TEST_BATCH})

# Some packages of Catch2 2 are the header alone.
if(NOT TARGET Catch2::Catch2WithMain)
    file(CONFIGURE OUTPUT catch_main.cpp CONTENT "#include <new>\n#include <catch2/catch.hpp>\n")
    add_library(catch_main STATIC "${CMAKE_CURRENT_BINARY_DIR}/catch_main.cpp")
    target_compile_definitions(catch_main PRIVATE CATCH_CONFIG_MAIN)
    target_link_libraries(catch_main PUBLIC Catch2::Catch2)
    add_library(Catch2::Catch2WithMain ALIAS catch_main)
endif()

# What all the programs share. It has a source only so that it can own the precompiled header.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(test_support OBJECT "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_include_directories(test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(test_support PUBLIC CATCH_CONFIG_FAST_COMPILE)
target_link_libraries(test_support PUBLIC lend::lend Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
target_precompile_headers(test_support PRIVATE support/precompiled.hpp <lend/lend.hpp> <lend/simulator.hpp>)
# GCC forgets diagnostic pragmas in a precompiled header. The manual's programs show that they work.
target_compile_options(test_support PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# It compiles faster if it collects its garbage less often, and makes no function of each std::move.
set(quick_flags "")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(quick_flags --param=ggc-min-heapsize=1000000 -ffold-simple-inlines -pipe)
endif()
target_compile_options(test_support PUBLIC ${quick_flags})

# Each mode is an environment that support/mode.cpp or lend itself reads.
set(mode_epoll "LEND_BACKEND=epoll")
set(mode_seccomp "LEND_BACKEND=;LEND_TEST_REFUSE_IO_URING=1")
set(mode_ring-5.19 "LEND_BACKEND=;LEND_TEST_RING_LEVEL=1")
set(mode_ring-plain "LEND_BACKEND=;LEND_TEST_RING_LEVEL=2")

# Runs the cases with any of the tags that follow once more, on each back end that they can tell apart.
# Those of I/O and of the scheduler itself meet them all, and those that only use a scheduler meet
# epoll. The rest reach none.
function(lend_add_modes target name)
    set(modes ${LEND_TEST_MODES})
    if(name MATCHES "^(pool$|pool_fast_path|balancer|workers|postgres$|redis)")
        list(FILTER modes INCLUDE REGEX epoll)
    elseif(NOT name MATCHES "^(io|scheduler|tls)$")
        return()
    endif()
    foreach(mode IN LISTS modes)
        set(filter ${ARGN})
        if(NOT mode MATCHES "^ring")
            list(TRANSFORM filter APPEND "~[ring]")
        endif()
        list(JOIN filter , filter)
        add_test(NAME "${mode}/${name}" COMMAND ${target} --filenames-as-tags ${filter})
        set_tests_properties("${mode}/${name}" PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 COST 100
            ENVIRONMENT "${mode_${mode}}" FAIL_REGULAR_EXPRESSION "No tests ran")
    endforeach()
endfunction()

# lend_add_cases(PROGRAM LAYER NAME SOURCE...): each case of these files becomes a ctest test called
# "<LAYER>/<case>". All of them together are called "<mode>/<NAME>".
function(lend_add_cases target layer name)
    if(NOT TARGET ${target})
        add_executable(${target})
        target_link_libraries(${target} PRIVATE test_support)
    endif()
    target_sources(${target} PRIVATE ${ARGN})
    set(tags ${ARGN})
    list(TRANSFORM tags REPLACE "^(.*/)?([a-z_]+)[.]cpp$" "[#\\2]")
    list(TRANSFORM tags REPLACE "^[$]<.*" "*")  # objects, whose files are not known here
    list(JOIN tags , any_tag)
    # Catch2 2 exits with 0 when a name selects nothing. Catch2 3.7 passes on only one argument.
    catch_discover_tests(${target} TEST_SPEC --filenames-as-tags=${any_tag} TEST_PREFIX "${layer}/"
        PROPERTIES TIMEOUT ${LEND_TEST_TIMEOUT} FAIL_REGULAR_EXPRESSION "No test cases matched"
        SKIP_REGULAR_EXPRESSION "No (ring|fork|IPv6) to test")
    lend_add_modes(${target} ${name} ${tags})
endfunction()

# Builds a program from these files alone, without the precompiled header.
function(lend_add_tests target layer)
    lend_add_cases(${target} ${layer} ${target} ${ARGN})
    # These take far longer to optimise than to run. A Windows object cannot hold all their names.
    if(layer MATCHES "asio" AND WIN32)
        target_compile_options(${target} PRIVATE -O1)
    elseif(layer MATCHES "asio|exhaustion")
        target_compile_options(${target} PRIVATE -O0)
    endif()
endfunction()

# Each program compiles the library's templates anew, so the layers share two, which take about as
# long as each other. The files of one program must have different names.
function(lend_share_program target layer name)
    lend_add_cases(${target} ${layer} ${name} ${ARGN})
    set_target_properties(${target} PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM test_support)
endfunction()

# Ninja starts these in the order given. This one is long, and waits for no precompiled header.
include(asio/asio.cmake)

set(layers pool balancer base search/explore io postgres redis scheduler simulator sync task tls workers)
list(FILTER layers INCLUDE REGEX "^(.*/)?(${LEND_TEST_LAYERS})$")
if(IS_PORTABLE)
    list(REMOVE_ITEM layers search/explore io)
endif()
if(NOT LEND_TEST_EXPLORE)
    list(REMOVE_ITEM layers search/explore)
endif()
if(NOT LEND_TEST_POSTGRES)
    list(REMOVE_ITEM layers postgres redis tls)
endif()

foreach(folder IN LISTS layers)
    cmake_path(GET folder FILENAME layer)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
    list(FILTER sources EXCLUDE REGEX "${unportable}")
    if(layer MATCHES "^(pool|balancer|base|explore|simulator|sync)$")
        lend_share_program(pool_tests ${layer} ${layer} ${sources})
    else()
        lend_share_program(runtime_tests ${layer} ${layer} ${sources})
    endif()
endforeach()
if("pool" IN_LIST layers AND LEND_TEST_SIMULATED)
    file(GLOB sources CONFIGURE_DEPENDS pool/simulated/*_test.cpp)
    list(FILTER sources EXCLUDE REGEX "${unportable}")
    lend_share_program(pool_tests pool pool_simulated ${sources})
endif()
if(TARGET runtime_tests)
    target_sources(runtime_tests PRIVATE support/mode.cpp)
endif()
# How a program ends depends on how it began, so each of these has a program of its own to run.
foreach(layer IN ITEMS postgres tls)
    if(layer IN_LIST layers)
        add_executable(${layer}_exiting ${layer}/exiting.cpp)
        target_link_libraries(${layer}_exiting PRIVATE lend::${layer})
        target_compile_options(${layer}_exiting PRIVATE -O0)
        string(TOUPPER "LEND_TEST_${layer}_EXITING" macro)
        target_compile_definitions(runtime_tests PRIVATE ${macro}="$<TARGET_FILE:${layer}_exiting>")
        target_link_libraries(runtime_tests PRIVATE lend::${layer} lend::tls)
        add_dependencies(runtime_tests ${layer}_exiting)
    endif()
endforeach()
if("redis" IN_LIST layers)
    target_link_libraries(runtime_tests PRIVATE lend::redis lend::tls)
endif()
if("postgres" IN_LIST layers)
    foreach(kind IN ITEMS SHARED MODULE)
        add_library(exiting_${kind} ${kind} postgres/exiting_library.cpp)
        target_link_libraries(exiting_${kind} PRIVATE lend::postgres)
        # A library cannot share a sanitizer that the executable links statically.
        target_compile_options(exiting_${kind} PRIVATE -O1 -fno-sanitize=all)
        target_link_options(exiting_${kind} PRIVATE -Wl,--as-needed -fno-sanitize=all)
    endforeach()
    target_link_libraries(postgres_exiting PRIVATE exiting_SHARED)
    target_compile_definitions(postgres_exiting PRIVATE LEND_TEST_PLUGIN="$<TARGET_FILE:exiting_MODULE>")
    add_dependencies(postgres_exiting exiting_MODULE)
endif()
include(scheduler/hosts/hosts.cmake)

# These replace operator new or measure memory, and a sanitizer gets in the way of the measuring.
if(LEND_TEST_STANDALONE)
    file(GLOB_RECURSE standalones CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
         *_standalone.cpp)
    list(FILTER standalones EXCLUDE REGEX "^asio/")
    if(NOT LEND_TEST_POSTGRES)
        list(FILTER standalones EXCLUDE REGEX "^postgres/")
    endif()
    if(LEND_SANITIZE)
        list(FILTER standalones INCLUDE REGEX "/exhaustion/")
    endif()
    foreach(source IN LISTS standalones)
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(GET folder FILENAME layer)
        cmake_path(GET source STEM name)
        if(layer STREQUAL "pool")
            lend_share_program(${layer}_${name} ${layer} ${layer}_${name} ${source})
        else()
            lend_add_tests(${layer}_${name} ${layer} ${source})
        endif()
        if(layer STREQUAL "postgres")
            target_link_libraries(${layer}_${name} PRIVATE lend::postgres)
        endif()
    endforeach()
endif()

function(lend_add_script_test name script)
    add_test(NAME "project/${name}" COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
    list(JOIN quick_flags " " flags)
    set_tests_properties("project/${name}" PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
        ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${flags};LEND_TEST_QUICK_BUILD=1")
endfunction()

if(LEND_TEST_COMPILER)
    include(project/linking/linking.cmake)
    separate_arguments(compile_flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
    list(APPEND compile_flags ${quick_flags})
    lend_add_script_test("the usual mistakes get a short message" project/messages/run ${compile_flags})
    lend_add_script_test("the task header links alone, and mixed back ends do not" project/linking/run
                         ${compile_flags})
endif()

if(LEND_TEST_PROJECT)
    lend_add_script_test("a consumer builds through FetchContent" project/consumer/run fetch)
    lend_add_script_test("a consumer builds from an install that was moved" project/consumer/run install)
    lend_add_script_test("a consumer that turns io_uring off gets epoll" project/consumer/run off)
    lend_add_script_test("a consumer without liburing gets epoll" project/consumer/run missing)
    lend_add_script_test("a consumer builds with pkg-config" project/consumer/run pkg-config)
    lend_add_script_test("a project that vendors lend exports its own targets" project/consumer/run export)
    lend_add_script_test("the manual's code and signatures and links are right" project/docs/run)
    lend_add_script_test("gdb shows pools and leases and results and errors" project/gdb/run)
    lend_add_script_test("set-up says what it gets and installs no server" project/scripts/run packages)
    lend_add_script_test("bad arguments get one line" project/scripts/run arguments)
    lend_add_script_test("the examples run" project/scripts/run examples)
    lend_add_script_test("the PostgreSQL example serves and drains" postgres/run service)
    lend_add_script_test("a fleet shares one PostgreSQL through PgBouncer" postgres/run fleet)
    lend_add_script_test("the order service gets through a bad night" postgres/run orders)
    # They build in one folder, one after another, so they start first.
    set_tests_properties(
        "project/the examples run"
        "project/the PostgreSQL example serves and drains"
        "project/a fleet shares one PostgreSQL through PgBouncer"
        "project/the order service gets through a bad night"
        PROPERTIES RESOURCE_LOCK examples COST 1000)
    set_tests_properties("project/the manual's code and signatures and links are right" PROPERTIES COST 900)
endif()
