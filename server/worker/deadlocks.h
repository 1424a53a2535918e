// Ends forked workers that wait for threads which only the trainer has.
//
// A process whose threads all wait, with no time limit, on futexes that no other process can see
// will never wake. That holds whichever library has caused it.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "shared/system/clock.h"

namespace envring::worker {

class Deadlocks {
 public:
  void watch(pid_t pid) { suspects_[pid] = {}; }
  // Looks once a second. A worker that stays deadlocked for some seconds writes its stack and is
  // killed.
  void check();
  // Stops watching the worker, and returns whether check() killed it.
  bool forget(pid_t pid);

 private:
  struct Suspect {
    std::string waits;
    int looks = 0;  // the looks in a row that found the same waits
  };

  std::map<pid_t, Suspect> suspects_;
  Nanos next_look_ = 0;
};

}  // namespace envring::worker
