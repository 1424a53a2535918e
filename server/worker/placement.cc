#include "server/worker/placement.h"

#include <sched.h>

namespace envring::worker {
namespace {

cpu_set_t affinity() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return cores;
}

void move_to(const cpu_set_t& some, const cpu_set_t& allowed) {
  if (CPU_COUNT(&some) == 0 || sched_setaffinity(0, sizeof(some), &some) != 0) return;
  // Restore the affinity, unless someone else has set it meanwhile.
  const cpu_set_t current = affinity();
  if (CPU_EQUAL(&current, &some)) sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace

void leave_this_core() {
  const cpu_set_t allowed = affinity();
  cpu_set_t others = allowed;
  CPU_CLR(sched_getcpu(), &others);
  move_to(others, allowed);
}

int move_to_core(size_t place) {
  const cpu_set_t allowed = affinity();
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed) || place-- > 0) continue;
    cpu_set_t one{};
    CPU_SET(core, &one);
    move_to(one, allowed);
    return core;
  }
  return sched_getcpu();
}

}  // namespace envring::worker
