# Real event loops. Qt is large, so only `.ci/matrix qt` installs it.
option(LEND_TEST_LIBUV "Also test inside libuv" ON)
option(LEND_TEST_QT "Also test inside Qt" OFF)

if(LEND_TEST_LIBUV)
    find_library(LEND_LIBUV uv REQUIRED)
    lend_share_program(runtime_tests libuv libuv scheduler/hosts/libuv_test.cpp)
    target_link_libraries(runtime_tests PRIVATE ${LEND_LIBUV})
endif()

if(LEND_TEST_QT)
    find_package(Qt6 REQUIRED COMPONENTS Core)
    lend_add_tests(qt_tests qt scheduler/hosts/qt_test.cpp)
    target_link_libraries(qt_tests PRIVATE Qt6::Core)
endif()
