// A re-entrant lock for Python's `with`, which threads get in the order that they asked.
//
// threading.RLock would let a thread that steps in a loop keep another out for good. One written in
// Python could be left locked by Ctrl-C.
#pragma once

#include <cstdint>
#include <list>
#include <semaphore>
#include <thread>

#include "client/src/session/fork_guard.h"

namespace envring::python {

// Both methods need the GIL, which guards the members.
class TurnLock {
 public:
  // Throws what a signal handler raises while it waits.
  void lock();
  void unlock();

 private:
  struct Waiter {
    std::thread::id thread;
    std::binary_semaphore granted{0};
  };

  std::thread::id owner_;
  uint32_t depth_ = 0;
  std::list<Waiter*> queue_;
  // A fork lacks the thread that holds the lock, so in a fork the lock lets every thread through.
  // The pool then refuses their calls.
  client::ForkGuard guard_{[] {}};
};

}  // namespace envring::python
