// Instruction counts do not depend on what else the machine is doing, so CI can hold to them.

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "child.hpp"
#include "harness.hpp"

namespace bench {

double count_instructions(const Entry& entry, std::int64_t iterations,
                          const std::string& conninfo) {
    const std::string workload(entry.workload->name);
    std::string path = std::filesystem::temp_directory_path() / "callgrind.out.XXXXXX";
    const int fd = ::mkstemp(path.data());
    if (fd < 0) throw std::system_error(errno, std::generic_category(), path);
    ::close(fd);

    // Valgrind 3.19 lets no other thread run while one waits on a ring.
    const bool ran = Child({"env", "LEND_BACKEND=epoll", "valgrind", "--quiet", "--tool=callgrind",
                            "--instr-atstart=no", "--callgrind-out-file=" + path,
                            std::filesystem::read_symlink("/proc/self/exe"), "--once", "--workload",
                            workload, "--contestant", entry.contestant, "--iterations",
                            std::to_string(iterations), "--postgres=" + conninfo})
                         .finish();
    double total = 0;
    std::ifstream profile(path);
    for (std::string line; std::getline(profile, line);) {
        if (line.starts_with("totals:")) total = std::stod(line.substr(line.find(' ')));
    }
    std::filesystem::remove(path);
    if (!ran || total <= 0) throw std::runtime_error("callgrind could not count " + workload);
    return total / static_cast<double>(iterations);
}

bool check_budgets() {
    constexpr std::int64_t iterations = 128'000;  // set-up adds about one instruction to each
    bool all_met = true;
    std::cout << "pool           workload   instructions   budget\n" << std::fixed;
    const auto count_of = [](std::string_view contestant, const Workload& workload) {
        return count_instructions({std::string(contestant), &workload, {}, {}}, iterations);
    };
    const auto check = [&](std::string_view contestant, const Workload& workload, double most) {
        const double count = count_of(contestant, workload);
        all_met = all_met && count <= most;
        std::cout << std::left << std::setw(15) << contestant << std::setw(11) << workload.name
                  << std::right << std::setprecision(1) << std::setw(12) << count
                  << std::setprecision(0) << std::setw(9) << most
                  << (count <= most ? "   met\n" : "   MISSED\n");
    };
    for (const InstructionBudget& budget : budgets) {
        check(budget.contestant, warm, budget.warm);
        check(budget.contestant, hand_off, budget.hand_off);
    }
    check("lend-with", warm, count_of("lend", warm) + with_allowance);
    check("lend-with-task", warm, count_of("lend-task", warm) + with_allowance);
    return all_met;
}

}  // namespace bench
