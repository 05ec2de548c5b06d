# A library that vendors lend, and exports its own target from its build folder and its install.
cmake_minimum_required(VERSION 3.21)
project(library LANGUAGES CXX)

add_subdirectory("${LEND_FOLDER}" lend)
add_library(library INTERFACE)
target_link_libraries(library INTERFACE lend::lend)
add_library(compiled INTERFACE)
target_link_libraries(compiled INTERFACE lend::compiled)

# Without LEND_EXPORT, a parent may export lend itself.
if(NOT LEND_EXPORT)
    install(TARGETS lend EXPORT vendored)
    install(EXPORT vendored NAMESPACE library:: DESTINATION share/cmake/library)
    export(EXPORT vendored NAMESPACE library::)
endif()

install(TARGETS library compiled EXPORT libraryTargets)
install(EXPORT libraryTargets NAMESPACE library:: DESTINATION share/cmake/library)
export(EXPORT libraryTargets NAMESPACE library::)

file(WRITE "${PROJECT_BINARY_DIR}/libraryConfig.cmake" [[
include(CMakeFindDependencyMacro)
find_dependency(lend)
include("${CMAKE_CURRENT_LIST_DIR}/libraryTargets.cmake")
]])
install(FILES "${PROJECT_BINARY_DIR}/libraryConfig.cmake" DESTINATION share/cmake/library)
