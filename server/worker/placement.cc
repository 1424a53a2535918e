#include "server/worker/placement.h"

namespace envring::worker {

Placement::Placement() { sched_getaffinity(0, sizeof(allowed_), &allowed_); }

Placement::~Placement() {
  cpu_set_t current{};
  if (is_narrowed_ && sched_getaffinity(0, sizeof(current), &current) == 0 &&
      CPU_EQUAL(&current, &narrowed_)) {
    sched_setaffinity(0, sizeof(allowed_), &allowed_);
  }
}

int Placement::nth(size_t place) const {
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed_) && place-- == 0) return core;
  }
  return -1;
}

void Placement::keep_on(int core) {
  CPU_ZERO(&narrowed_);
  CPU_SET(core, &narrowed_);
  CPU_AND(&narrowed_, &narrowed_, &allowed_);
  narrow();
}

void Placement::keep_off(int core) {
  narrowed_ = allowed_;
  CPU_CLR(core, &narrowed_);
  narrow();
}

void Placement::narrow() {
  is_narrowed_ = CPU_COUNT(&narrowed_) > 0 && !CPU_EQUAL(&narrowed_, &allowed_) &&
                 sched_setaffinity(0, sizeof(narrowed_), &narrowed_) == 0;
}

}  // namespace envring::worker
