# A project outside lend: it fetches LEND_URL or adds LEND_FOLDER, and else looks for an install.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

# A parent that builds its own tests must not get lend's.
option(BUILD_TESTING "" ON)

function(read_settings out)
    get_cmake_property(names VARIABLES)
    list(FILTER names INCLUDE REGEX
         "^CMAKE_(CXX_(FLAGS|STANDARD|EXTENSIONS)|.*_LINKER_FLAGS|BUILD_TYPE|MODULE_PATH|UNITY|INSTALL_.*DIR)")
    set(settings "")
    foreach(name IN LISTS names)
        if(NOT "${${name}}" STREQUAL "")
            string(APPEND settings "${name}=${${name}}\n")
        endif()
    endforeach()
    set(${out} "${settings}" PARENT_SCOPE)
endfunction()

read_settings(before)
if(LEND_URL)
    include(FetchContent)
    FetchContent_Declare(lend GIT_REPOSITORY "${LEND_URL}" GIT_TAG main)
    FetchContent_MakeAvailable(lend)

    get_directory_property(targets DIRECTORY "${lend_SOURCE_DIR}" BUILDSYSTEM_TARGETS)
    get_directory_property(folders DIRECTORY "${lend_SOURCE_DIR}" SUBDIRECTORIES)
    if(NOT targets STREQUAL "lend;lend_compiled" OR folders)
        message(FATAL_ERROR "As a subproject, lend added: ${targets} ${folders}")
    endif()
elseif(LEND_FOLDER)
    add_subdirectory("${LEND_FOLDER}" lend)
elseif(THROUGH_LIBRARY)
    find_package(library REQUIRED)
else()
    find_package(lend 1.0 REQUIRED)
    # Again, as when two dependencies both use it.
    find_package(lend REQUIRED)
endif()
read_settings(after)

if(NOT before STREQUAL after)
    message(FATAL_ERROR "lend changed its parent's settings from\n${before}to\n${after}")
endif()
get_target_property(options lend::lend INTERFACE_COMPILE_OPTIONS)
if(options AND options MATCHES "-")  # Conan leaves an empty expression there
    message(FATAL_ERROR "lend::lend forces flags on its users: ${options}")
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE $<IF:$<BOOL:${THROUGH_LIBRARY}>,library::library,lend::lend>)

if(ADD_ONS)
    add_executable(add_ons add_ons.cpp)
    target_link_libraries(add_ons PRIVATE lend::postgres lend::redis lend::tls)
endif()

if(COMPILED)
    add_executable(compiled compiled.cpp)
    add_library(plugin MODULE plugin.cpp)
    foreach(target IN ITEMS compiled plugin)
        target_link_libraries(${target} PRIVATE $<IF:$<BOOL:${THROUGH_LIBRARY}>,library::compiled,lend::compiled>)
    endforeach()
endif()
