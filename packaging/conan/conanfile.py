"""Packages the checkout that holds it, for Conan 2: conan create packaging/conan"""

import os
import re

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.files import copy, load


class Lend(ConanFile):
    name = "lend"
    description = "Coroutine pools for C++20"
    license = "MIT"
    topics = ("coroutines", "pool", "io-uring", "header-only")
    package_type = "header-library"
    settings = "os", "arch", "compiler", "build_type"
    options = {name: [True, False] for name in ("with_io_uring", "with_postgres", "with_redis", "with_tls")}
    default_options = {"with_io_uring": True, "with_postgres": False, "with_redis": False, "with_tls": False}
    no_copy_source = True

    @property
    def _checkout(self):
        return os.path.normpath(os.path.join(self.recipe_folder, "..", ".."))

    def set_version(self):
        header = load(self, os.path.join(self._checkout, "include", "lend", "version.hpp"))
        self.version = re.search(r'LEND_VERSION_STRING "(.+)"', header).group(1)

    def export_sources(self):
        for folder in ("include", "gdb", "cmake"):
            copy(self, "*", os.path.join(self._checkout, folder),
                 os.path.join(self.export_sources_folder, folder), excludes="__pycache__")
        copy(self, "LICENSE", self._checkout, self.export_sources_folder)

    def config_options(self):
        # These stand on Linux's sockets.
        if self.settings.os != "Linux":
            del self.options.with_io_uring, self.options.with_postgres, self.options.with_redis, self.options.with_tls

    def requirements(self):
        if self.options.get_safe("with_io_uring"):
            self.requires("liburing/[>=2.3 <3]")
        if self.options.get_safe("with_postgres"):
            self.requires("libpq/[>=15]")
        if self.options.get_safe("with_redis"):
            self.requires("hiredis/[>=0.14]")
        if self.options.get_safe("with_tls"):
            self.requires("openssl/[>=3 <4]")

    def validate(self):
        check_min_cppstd(self, 20)

    def package_id(self):
        self.info.clear()

    def package(self):
        copy(self, "include/*", self.source_folder, self.package_folder)
        copy(self, "cmake/LendCompiled.cmake", self.source_folder, self.package_folder)
        copy(self, "gdb/*", self.source_folder, os.path.join(self.package_folder, "share", "lend"))
        copy(self, "LICENSE", self.source_folder, os.path.join(self.package_folder, "licenses"))

    def _component(self, name, requires):
        component = self.cpp_info.components[name]
        component.set_property("cmake_target_name", f"lend::{name}")
        component.bindirs, component.libdirs, component.requires = [], [], requires
        return component

    def package_info(self):
        # Otherwise lend::lend would also name the sum of the components.
        self.cpp_info.set_property("cmake_target_name", "lend::all")
        self.cpp_info.set_property("cmake_build_modules", ["cmake/LendCompiled.cmake"])
        has_ring = self.options.get_safe("with_io_uring")
        core = self._component("lend", ["liburing::liburing"] if has_ring else [])
        core.set_property("pkg_config_name", "lend")
        if not has_ring:
            core.defines = ["LEND_USE_IO_URING=0"]
        if self.settings.os == "Linux":
            core.system_libs = ["pthread", "dl"]
        if self.options.get_safe("with_postgres"):
            self._component("postgres", ["lend", "libpq::libpq"])
        if self.options.get_safe("with_redis"):
            self._component("redis", ["lend", "hiredis::hiredis"])
        if self.options.get_safe("with_tls"):
            self._component("tls", ["lend", "openssl::openssl"])
