#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <lend/base/errc.hpp>
#include <lend/base/platform/descriptor.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/base/support/text.hpp>
#include <lend/io/command.hpp>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#ifndef __GLIBC__
#include <filesystem>
#endif

// The system calls that start a child. Each step throws `std::system_error`, and owns what it made.

namespace lend::detail {

inline constexpr int shared_memory_fd = 3;

/// Keeps `fd` off the numbers that the child's descriptors get, which are free in a host that has
/// closed its own standard streams.
[[nodiscard]] inline Descriptor lifted(Descriptor fd, const std::string& step) {
    if (fd && fd.get() <= shared_memory_fd) {
        Descriptor higher(::fcntl(fd.get(), F_DUPFD_CLOEXEC, shared_memory_fd + 1));
        if (!higher) throw std::system_error(last_os_error(), step);
        return higher;
    }
    if (!fd) throw std::system_error(last_os_error(), step);
    return fd;
}

/// Our end does not block; the child's does.
struct Pipe {
    Pipe() = default;

    explicit Pipe(bool child_reads) {
        std::array<int, 2> ends{};
        if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(last_os_error(), "pipe");
        ours = Descriptor(ends[child_reads ? 1 : 0]);
        theirs = Descriptor(ends[child_reads ? 0 : 1]);
        ours = lifted(std::move(ours), "pipe");
        theirs = lifted(std::move(theirs), "pipe");
        ::fcntl(ours.get(), F_SETFL, O_NONBLOCK);
    }

    Descriptor ours;
    Descriptor theirs;
};

/// Has the kernel send SIGTERM to a process group when this process ends, however it does. It is a
/// pipe of which the host holds both ends: whichever closes first makes the other signal its owner.
class Lifeline {
public:
    void tie_to(pid_t group) const noexcept {
        for (const int end : {pipe_.ours.get(), pipe_.theirs.get()}) {
            ::fcntl(end, F_SETOWN, -group);
            ::fcntl(end, F_SETSIG, SIGTERM);
            ::fcntl(end, F_SETFL, O_ASYNC);
        }
    }

    /// For a group that is gone. The kernel never takes another for it.
    void cut() noexcept { pipe_ = {}; }

private:
    Pipe pipe_{false};
};

/// Memory that one child shares with us.
class Region : Pinned {
public:
    /// Gives the descriptor for the child. It is sealed, so the child cannot shrink it under us.
    [[nodiscard]] Descriptor open(std::size_t size) {
        const std::string step = "shared memory";
        Descriptor fd =
            lifted(Descriptor(::memfd_create("lend", MFD_CLOEXEC | MFD_ALLOW_SEALING)), step);
        void* address = MAP_FAILED;
        if (::ftruncate(fd.get(), static_cast<off_t>(size)) == 0 &&
            ::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
            address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
        }
        if (address == MAP_FAILED) throw std::system_error(last_os_error(), step);
        bytes_ = {static_cast<char*>(address), size};
        return fd;
    }

    ~Region() {
        if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
    }

    [[nodiscard]] std::span<char> bytes() const noexcept { return bytes_; }

private:
    std::span<char> bytes_;
};

[[nodiscard]] inline std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    // posix_spawn only reads through these.
    for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

/// Has the child close every descriptor from `first` on. Gives an error number, or 0.
[[nodiscard]] inline int add_close_from(posix_spawn_file_actions_t& actions, int first) {
#ifdef __GLIBC__
    return ::posix_spawn_file_actions_addclosefrom_np(&actions, first);
#else
    // musl has no such call, so one that another thread opens meanwhile must be close-on-exec.
    for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd")) {
        const int fd = std::stoi(open.path().filename());
        const int error = fd < first ? 0 : ::posix_spawn_file_actions_addclose(&actions, fd);
        if (error != 0) return error;
    }
    return 0;
#endif
}

/// Starts the child in a process group of its own, with default signal settings, with `given[i]` as
/// its descriptor i (-1 leaves the host's standard stream), and with no other descriptor.
[[nodiscard]] inline pid_t launch(const Command& command, const std::array<int, 4>& given) {
    const auto check = [](int status) {
        if (status != 0) throw std::system_error(os_error(status));
    };
    // Opened here, or a missing directory would look like a missing program.
    Descriptor directory;
    if (!command.cwd.empty()) {
        const std::string step = "working directory \"" + escaped(command.cwd) + '"';
        directory =
            lifted(Descriptor(::open(command.cwd.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)), step);
    }

    posix_spawn_file_actions_t actions{};
    check(::posix_spawn_file_actions_init(&actions));
    const OnExit end_actions([&actions] { ::posix_spawn_file_actions_destroy(&actions); });
    if (directory) check(::posix_spawn_file_actions_addfchdir_np(&actions, directory.get()));
    for (int number = 0; const int fd : given) {
        if (fd >= 0) check(::posix_spawn_file_actions_adddup2(&actions, fd, number));
        ++number;
    }
    if (command.errors == Stderr::discard) {
        check(
            ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0));
    }
    check(add_close_from(actions, shared_memory_fd + (given.back() >= 0 ? 1 : 0)));

    posix_spawnattr_t attributes{};
    check(::posix_spawnattr_init(&attributes));
    const OnExit end_attributes([&attributes] { ::posix_spawnattr_destroy(&attributes); });
    sigset_t signals{};
    ::sigemptyset(&signals);
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    ::sigfillset(&signals);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    ::posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

    const std::vector<char*> argv = pointers_to(command.argv);
    const std::vector<char*> env =
        command.env.entries ? pointers_to(*command.env.entries) : std::vector<char*>();
    pid_t pid = 0;
    check(::posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(),
                         env.empty() ? environ : env.data()));
    return pid;
}

}  // namespace lend::detail
