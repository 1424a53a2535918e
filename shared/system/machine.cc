#include "shared/system/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <sstream>
#include <vector>

#include "shared/errors.h"
#include "shared/system/fd.h"

namespace envring {
namespace {

// The directories whose limits bind us: our cgroup and all above it, in version 2 and in 1.
std::vector<std::string> cgroup_directories(const std::string& controller) {
  std::vector<std::string> directories;
  std::istringstream lines(read_file("/proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool ours = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !ours) continue;
    const std::string root = "/sys/fs/cgroup/" + controllers;
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      directories.push_back(root + path);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return directories;
}

// The number after `key` in `text`, or zero.
double number_after(const std::string& text, const std::string& key) {
  const size_t at = text.find(key);
  return at == std::string::npos ? 0 : std::strtod(text.c_str() + at + key.size(), nullptr);
}

double number_in(const std::string& path) { return number_after(read_file(path), ""); }

}  // namespace

uint32_t allowed_cores() {
  std::vector<cpu_set_t> mask(8);  // room for 8,192 cores
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  return sched_getaffinity(0, bytes, mask.data()) == 0 ? CPU_COUNT_S(bytes, mask.data()) : 1;
}

uint32_t usable_cores() {
  double cores = allowed_cores();
  for (const std::string& directory : cgroup_directories("cpu")) {
    const std::string limit = read_file(directory + "/cpu.max");
    const bool unified = !limit.empty();
    const double quota =
        unified ? number_after(limit, "") : number_in(directory + "/cpu.cfs_quota_us");
    const double period =
        unified ? number_after(limit, " ") : number_in(directory + "/cpu.cfs_period_us");
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  }
  return std::max(1U, static_cast<uint32_t>(cores));
}

uint64_t available_memory() {
  double bytes = 1024 * number_after(read_file("/proc/meminfo"), "MemAvailable:");
  if (bytes == 0) bytes = static_cast<double>(std::numeric_limits<int64_t>::max());
  for (const std::string& directory : cgroup_directories("memory")) {
    const double limit = std::max(number_in(directory + "/memory.max"),
                                  number_in(directory + "/memory.limit_in_bytes"));
    if (limit <= 0) continue;
    // The page cache is left out, since the kernel takes it back on demand.
    const std::string stat = "\n" + read_file(directory + "/memory.stat");
    const double used = number_after(stat, "\nanon ") + number_after(stat, "\ntotal_rss ") +
                        number_after(stat, "\nshmem ");
    bytes = std::min(bytes, std::max(0.0, limit - used));
  }
  return static_cast<uint64_t>(bytes);
}

void require_memory(double bytes, uint32_t num_envs) {
  const auto available = static_cast<double>(available_memory());
  if (bytes <= available) return;
  throw TooLarge("a pool of " + std::to_string(num_envs) + " envs needs about " +
                 format_bytes(bytes) + " of memory, and " + format_bytes(available) +
                 " is available. Use fewer envs or smaller observations.");
}

uint64_t resident_bytes(pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  const double pages = number_after(read_file(folder + "/statm"), " ");
  uint64_t bytes = static_cast<uint64_t>(pages) * sysconf(_SC_PAGESIZE);
  std::istringstream children(read_file(folder + "/task/" + std::to_string(pid) + "/children"));
  for (pid_t child = 0; children >> child;) {
    if (read_file("/proc/" + std::to_string(child) + "/comm").starts_with(kForeignName))
      bytes += resident_bytes(child);
  }
  return bytes;
}

uint32_t open_fd_count(pid_t pid) {
  std::error_code error;
  uint32_t count = 0;
  std::filesystem::directory_iterator entry("/proc/" + std::to_string(pid) + "/fd", error);
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) ++count;
  return count;
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; std::abs(bytes) >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  std::array<char, 48> text{};
  std::snprintf(text.data(), text.size(), "%.*f %s", unit == 0 ? 0 : 1, bytes, kUnits[unit]);
  return text.data();
}

}  // namespace envring
