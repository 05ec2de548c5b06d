find_package(Boost 1.81 REQUIRED CONFIG)
find_library(POCO_FOUNDATION PocoFoundation REQUIRED)

# Each contestant's file registers itself.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(bench ${sources})
target_link_libraries(bench PRIVATE lend::postgres lend::redis Boost::headers ${POCO_FOUNDATION})

# The harness with lend's pool alone: all that counting instructions needs, and far quicker to build.
list(FILTER sources INCLUDE REGEX "/(instructions|lend|main|measure|peers|report)\\.cpp$")
foreach(target IN ITEMS lend compiled)
    add_executable(bench_${target} EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(bench_${target} PRIVATE lend::${target})
    set_target_properties(bench_${target} PROPERTIES UNITY_BUILD ON)
endforeach()
add_custom_target(bench_budgets DEPENDS bench_lend bench_compiled)
set_source_files_properties(lend.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # compiled as in `bench`
