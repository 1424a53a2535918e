// Native envs and their driver in a tight loop, for `envring bench` to see what they cost alone.
#pragma once

#include <string>
#include <vector>

#include "server/worker/native/in_process.h"

namespace envring::worker {

class BareLoop {
 public:
  BareLoop(const std::string& id, const Value& kwargs, uint32_t num_envs);
  // Takes random actions for so many seconds, and returns the env steps a second.
  double run(double seconds);

 private:
  InProcess envs_;
  std::vector<char> actions_;
  size_t next_ = 0;
};

}  // namespace envring::worker
