# Makes lend::compiled. Its one source file is built in the user's project, with that project's
# flags, and only if something links it. The name that users link is an imported target, so that they
# can export their own targets without exporting the library behind it.

if(TARGET lend::compiled)
    return()
endif()

file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/lend_src.cpp" CONTENT "#include <lend/src.hpp>\n")
add_library(lend_compiled STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/lend_src.cpp")
target_link_libraries(lend_compiled PRIVATE lend::lend)
set_target_properties(lend_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)  # for plugins

add_library(lend::compiled INTERFACE IMPORTED GLOBAL)
target_compile_definitions(lend::compiled INTERFACE LEND_COMPILED=1)
target_link_libraries(lend::compiled INTERFACE lend_compiled lend::lend)
