# The package that find_package(lend) and pkg-config read.

if(NOT LEND_INSTALL AND NOT LEND_EXPORT)
    return()
endif()

include(CMakePackageConfigHelpers)

write_basic_package_version_file("${PROJECT_BINARY_DIR}/lendConfigVersion.cmake"
    COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
set(package_files cmake/lendConfig.cmake cmake/LendAddOns.cmake cmake/LendBackends.cmake
    cmake/LendCompiled.cmake)

# CMake refuses to export a parent's target unless all that it links is in some export set. That is
# opt-in, since it also refuses a target that is in two, and the parent may have put lend in its own.
if(LEND_EXPORT)
    export(TARGETS lend NAMESPACE lend:: FILE "${PROJECT_BINARY_DIR}/lendTargets.cmake")
    file(COPY ${package_files} DESTINATION "${PROJECT_BINARY_DIR}")
endif()

if(NOT LEND_INSTALL)
    # Without GNUInstallDirs, which would change where the parent installs its own files.
    install(TARGETS lend EXPORT lendTargets)
    install(EXPORT lendTargets NAMESPACE lend:: DESTINATION share/cmake/lend EXCLUDE_FROM_ALL)
    return()
endif()

include(GNUInstallDirs)
set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/lend")

install(DIRECTORY include/lend TYPE INCLUDE)
install(TARGETS lend EXPORT lendTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT lendTargets NAMESPACE lend:: DESTINATION "${package_dir}")
install(FILES ${package_files} "${PROJECT_BINARY_DIR}/lendConfigVersion.cmake"
        DESTINATION "${package_dir}")
install(FILES gdb/lend_printers.py DESTINATION "${CMAKE_INSTALL_DATADIR}/lend/gdb")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/lend")

# pkg-config cannot look for liburing where lend is used, so lend.pc keeps the choice made here.
get_target_property(uring_library lend::backends INTERFACE_LINK_LIBRARIES)
set(pc_requires "")
set(pc_definition "")
if(uring_library)
    set(pc_requires "liburing >= 2.3")
elseif(LEND_PORTABLE)
    set(pc_definition "-DLEND_PORTABLE=1")
else()
    set(pc_definition "-DLEND_USE_IO_URING=0")
endif()
file(RELATIVE_PATH pc_to_headers "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/lend.pc.in lend.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/lend.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")
