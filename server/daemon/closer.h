// Watches the workers of a pool that is closing, until all are gone.
#pragma once

#include <functional>
#include <set>

#include "server/daemon/worker_set.h"

namespace envring::server {

// The times of a control::Release.
struct Patience {
  // For a pool that closes with no trainer waiting for it.
  static Patience unattended();

  Nanos grace = 0;
  Nanos stuck = 0;
};

class Closer {
 public:
  // `is_busy` says whether a worker is in a command or a build, and so not yet closing its envs.
  Closer(EventLoop& loop, WorkerSet& set, Patience patience,
         std::function<bool(const Worker&)> is_busy, Callback on_closed);

  // Shortens the times, which count from now. It never lengthens them.
  void hurry(Patience patience);
  // Acts on the time that has passed, and on the workers that have gone.
  void look();
  void on_template_answered() { answered_ = clock_.read(); }

 private:
  void look_at(Worker& worker, Nanos waited);

  WorkerSet& set_;
  Patience limits_;  // as readings of the clock
  std::function<bool(const Worker&)> is_busy_;
  Callback on_closed_;
  RunningClock clock_{kSecond};
  Nanos answered_ = 0;
  std::set<uint32_t> interrupted_, named_, killed_;  // workers, by id
  bool finishing_ = false;
  Timer timer_;
};

}  // namespace envring::server
