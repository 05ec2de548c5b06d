option(LEND_TEST_STANDALONE_ASIO "Also test against standalone Asio" OFF)

function(lend_skip_tests name reason)
    add_test(NAME "${name}" COMMAND "${CMAKE_COMMAND}" -E echo "Skipped: ${reason}")
    set_tests_properties("${name}" PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
endfunction()

find_package(Boost 1.81 QUIET CONFIG OPTIONAL_COMPONENTS cobalt)

if(LEND_TEST_ASIO AND TARGET Boost::headers)
    lend_add_tests(asio_tests asio "${CMAKE_CURRENT_LIST_DIR}/asio_test.cpp")
    lend_add_cases(asio_tests asio asio_callers "${CMAKE_CURRENT_LIST_DIR}/callers_test.cpp")
    target_link_libraries(asio_tests PRIVATE Boost::headers "$<$<PLATFORM_ID:Windows>:ws2_32;mswsock>")
    if(LEND_TEST_POSTGRES)
        lend_add_cases(asio_tests asio asio_postgres "${CMAKE_CURRENT_LIST_DIR}/servers_test.cpp")
        target_link_libraries(asio_tests PRIVATE lend::postgres lend::tls)
    endif()
    # Asio's own reference count is ordered by a fence, which ThreadSanitizer does not understand.
    # This selects Boost's count instead, which needs none, so no report has to be suppressed.
    if(LEND_SANITIZE MATCHES thread)
        target_compile_definitions(asio_tests PRIVATE BOOST_ASIO_DISABLE_STD_ATOMIC)
    endif()
elseif(LEND_TEST_ASIO)
    lend_skip_tests("asio/all" "no Boost 1.81 or later")
endif()

if(LEND_TEST_ASIO AND TARGET Boost::cobalt)
    lend_add_tests(cobalt_tests cobalt "${CMAKE_CURRENT_LIST_DIR}/cobalt_test.cpp")
    target_link_libraries(cobalt_tests PRIVATE Boost::cobalt)
elseif(LEND_TEST_ASIO)
    lend_skip_tests("cobalt/all" "no Boost.Cobalt, which came with Boost 1.84")
endif()

if(LEND_TEST_STANDALONE_ASIO)
    find_path(LEND_ASIO_INCLUDE_DIR asio/experimental/channel.hpp)  # which came with 1.21
    if(LEND_ASIO_INCLUDE_DIR)
        lend_add_tests(standalone_asio_tests standalone-asio "${CMAKE_CURRENT_LIST_DIR}/asio_test.cpp")
        target_include_directories(standalone_asio_tests SYSTEM PRIVATE "${LEND_ASIO_INCLUDE_DIR}")
        # Asio 1.22 does not detect the coroutines of newer Clang.
        target_compile_definitions(standalone_asio_tests PRIVATE
            ASIO_STANDALONE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
    else()
        lend_skip_tests("standalone-asio/all" "no Asio, or too old a one")
    endif()
endif()
