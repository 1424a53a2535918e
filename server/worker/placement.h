// Puts the calling thread on a core of our choice, among those that it is allowed.
//
// The thread's affinity is narrowed only between commands. So an env, and whatever it starts, sees
// the cores that the user gave it.
#pragma once

#include <sched.h>

#include <cstddef>

namespace envring::worker {

class Placement {
 public:
  Placement();
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  // Gives the cores back, unless someone else has set them meanwhile.
  ~Placement();

  // How many are allowed, or zero if that is not known.
  size_t cores() const { return CPU_COUNT(&allowed_); }
  // The allowed core at this place in their order, or -1.
  int nth(size_t place) const;

  // Each has moved the thread when it returns, if the kernel agreed.
  void keep_on(int core);
  void keep_off(int core);

 private:
  void narrow();

  cpu_set_t allowed_{};
  cpu_set_t narrowed_{};
  bool is_narrowed_ = false;
};

}  // namespace envring::worker
