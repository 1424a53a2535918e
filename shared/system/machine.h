// What this process may use of the machine, and what a process uses.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace envring {

// The number of cores in the calling thread's affinity mask.
uint32_t allowed_cores();

// The number of cores in the affinity mask, capped by the cgroup's quota.
uint32_t usable_cores();

// What can still be allocated, capped by the cgroup's limit.
uint64_t available_memory();

// Throws TooLarge unless `bytes` more would fit in memory. Mapping them would succeed either way.
void require_memory(double bytes, uint32_t num_envs);

// The process's resident memory, or zero if it is gone.
// The name that the process of an env's own Python takes. Its memory counts as its parent's.
inline constexpr const char* kForeignName = "envring-env";
uint64_t resident_bytes(pid_t pid);
uint32_t open_fd_count(pid_t pid);

// Such as "3.9 GiB".
std::string format_bytes(double bytes);

}  // namespace envring
