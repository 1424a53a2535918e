// Replaces workers under a running trainer: for on_failure="restart" and for max_worker_memory.
//
// A worker that is killed may leave a row half written. So this keeps a copy of each env's last
// delivered observation, and ends a lost episode with that and never with what is in the segment.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/batch.h"

namespace envring::client {

class Session;

// The info key that says why an episode was cut short.
inline constexpr std::string_view kFailureKey = "envring.failure";

class Recovery {
 public:
  explicit Recovery(Session& session);

  // In place of Session::push(). A step of an env whose episode was lost is answered here.
  void send(Op op, uint32_t begin, uint32_t end);
  // Looks at what is ready, and replaces the workers that raised or are past their memory limit.
  void inspect();
  void on_taken(uint32_t begin, uint32_t end);
  // Replaces a worker that the session knows as dead. Throws WorkerDied for a crash loop.
  void revive(size_t worker, bool gently = false);
  // Has this call repeated on the env whenever its worker is replaced. The last with each key
  // counts.
  void remember(uint32_t env, const std::string& key, std::string request);
  void remember(uint32_t env, const std::string& key, std::function<std::string()> request);
  // Makes an env that has been reset stand in for one that was lost with its pool, as if only its
  // worker had been. `rows` is that one's last observation.
  void inherit(uint32_t env, std::string_view rows, bool ended, const std::string& reason);

 private:
  // An env's observation rows, and the parts of a record that go with them.
  struct Frame {
    std::string rows;
    std::string parts;
  };
  struct Env {
    std::optional<Frame> last;
    bool ended = false;
    std::string lost;                                // why, until the trainer has been told
    Frame fresh;                                     // the start of the episode after the lost one
    std::optional<std::pair<Op, std::string>> owed;  // a command that must be sent again
    std::vector<std::pair<std::string, std::function<std::string()>>> replays;
  };
  struct Health {
    uint32_t strikes = 0;
    uint64_t steps = 0;  // since it was last replaced
    bool finished_an_episode = false;
    uint32_t failed_resets = 0;  // in a row
  };

  void rebuild(size_t worker, bool gently, const std::string& reason);
  void lose_episode(uint32_t env, const std::string& reason);
  void retire(uint32_t env);
  void truncate(uint32_t env);
  void replay(uint32_t env);
  // Runs one command on an idle env, and returns its record. Throws WorkerDied if it fails.
  std::string run(Op op, uint32_t env, std::string_view request);
  std::string copy_rows(uint32_t env) const;
  void restore_rows(uint32_t env, std::string_view rows);

  Session& session_;
  Batch& batch_;
  std::vector<Env> envs_;
  std::vector<Health> health_;
};

}  // namespace envring::client
