// Does what SB3's Monitor does at the end of an episode, for envs that are lent.
//
// A Monitor lists all its episodes. Until the env comes home, they wait here, and the older ones in
// a file, so that memory stays flat.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "server/worker/python/python_envs.h"
#include "shared/values/value.h"

namespace envring::worker {

class Monitors {
 public:
  // `python_side` is an envring._server.threads.Monitors.
  Monitors(nb::object python_side, PythonEnvs& envs, const Batch& batch);

  // `settings` is a Loan's "monitor".
  void set(uint32_t env, const Value& settings);
  void end_episode(uint32_t env, const Episode& episode);
  // The episodes so far, as Rows in the order in which they ended.
  std::string episodes_of(uint32_t env) const;
  void forget_episodes(uint32_t env);

 private:
  struct Row {
    double total;
    double steps;
    double seconds;
  };
  // In the file, each chunk of rows follows the offset of the env's chunk before it.
  struct Log {
    double start = 0;
    bool needs_python = false;  // for its CSV file or its info_keywords
    int64_t last_chunk = -1;
    std::string recent;
  };

  void keep(Log& log, const Row& row);

  nb::object python_side_;
  PythonEnvs& envs_;
  const Batch& batch_;
  int file_;
  std::atomic<int64_t> file_size_ = 0;
  std::vector<Log> logs_;
};

}  // namespace envring::worker
