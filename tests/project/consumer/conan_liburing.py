"""The system's liburing as a Conan package, so that testing lend's recipe needs no remote."""

from conan import ConanFile


class Liburing(ConanFile):
    name = "liburing"
    version = "2.3"

    def package_info(self):
        self.cpp_info.includedirs, self.cpp_info.libdirs = [], []
        self.cpp_info.system_libs = ["uring"]
