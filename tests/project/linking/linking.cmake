# side.cpp is compiled as C++20 and as C++23, both with hidden visibility. One program links the
# two as objects, another as shared libraries, and a third loads one as a plugin. Unoptimised,
# nothing is inlined out of sight.
add_library(linking_cases OBJECT project/linking/linking_test.cpp)
target_link_libraries(linking_cases PRIVATE test_support)
target_compile_options(linking_cases PRIVATE -O0)

function(lend_add_side side standard)
    add_library(${side}_objects OBJECT project/linking/side.cpp)
    target_compile_definitions(${side}_objects PRIVATE SIDE=${side})
    target_compile_options(${side}_objects PRIVATE -O0)
    target_link_libraries(${side}_objects PUBLIC lend::lend)
    set_target_properties(${side}_objects PROPERTIES
        CXX_STANDARD ${standard} POSITION_INDEPENDENT_CODE ON
        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    add_library(${side}_library SHARED)
    target_link_libraries(${side}_library PRIVATE ${side}_objects)
endfunction()
lend_add_side(left 20)
lend_add_side(right 23)

lend_add_tests(linked_objects_tests linking/objects $<TARGET_OBJECTS:linking_cases>)
target_link_libraries(linked_objects_tests PRIVATE left_objects right_objects)
lend_add_tests(linked_libraries_tests linking/libraries $<TARGET_OBJECTS:linking_cases>)
target_link_libraries(linked_libraries_tests PRIVATE left_library right_library)
lend_add_tests(linked_plugin_tests linking/plugin $<TARGET_OBJECTS:linking_cases> project/linking/plugin.cpp)
target_link_libraries(linked_plugin_tests PRIVATE left_objects)
target_compile_definitions(linked_plugin_tests PRIVATE LEND_TEST_PLUGIN="$<TARGET_FILE:right_library>")
add_dependencies(linked_plugin_tests right_library)
