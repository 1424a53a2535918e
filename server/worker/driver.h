// Carries out one command on a range of envs. Autoreset is here, for both kinds of env.
#pragma once

#include <cstdint>
#include <string>

#include "server/worker/envs.h"
#include "shared/data_plane/batch.h"

namespace envring::worker {

// Each thread has its own Driver.
class Driver {
 public:
  // Past `max_memory` bytes, unless it is zero, an env whose episode ends is marked kSpent.
  Driver(Envs& envs, Batch& batch, LaneBlock& lane, uint64_t max_memory);

  void run(const Entry& command);

 private:
  void step(const Entry& command);
  // Steps envs that are all in mid-episode.
  void advance(Entry run);
  void end_episode(uint32_t env, Autoreset mode);
  void reset(uint32_t env, std::string_view request);

  Envs& envs_;
  Batch& batch_;
  LaneBlock& lane_;
  uint64_t max_memory_;
  std::string buffer_;
};

}  // namespace envring::worker
