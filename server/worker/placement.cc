#include "server/worker/placement.h"

#include <sched.h>

namespace envring::worker {
namespace {

cpu_set_t affinity() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return cores;
}

}  // namespace

void leave_this_core() {
  const cpu_set_t allowed = affinity();
  cpu_set_t others = allowed;
  CPU_CLR(sched_getcpu(), &others);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof(others), &others) != 0) return;
  // Restore the affinity, unless someone else has set it meanwhile.
  const cpu_set_t current = affinity();
  if (CPU_EQUAL(&current, &others)) sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace envring::worker
