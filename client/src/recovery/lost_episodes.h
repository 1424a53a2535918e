// Ends the episodes that were lost with a worker, as truncated.
//
// A worker that is killed may leave a row half written. So this keeps a copy of each env's last
// delivered observation, and ends a lost episode with that and never with what is in the segment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/data_plane/batch.h"
#include "shared/values/value.h"

namespace envring::client {

// The info key that says why an episode was cut short.
inline constexpr std::string_view kFailureKey = "envring.failure";

// The methods are only for envs whose slots the trainer owns.
class LostEpisodes {
 public:
  explicit LostEpisodes(const Batch& batch) : batch_(batch) {}

  // The trainer has got the env's step or reset, and with it the news of any lost episode.
  void on_delivered(uint32_t env);
  bool has_begun(uint32_t env) const { return env < envs_.size() && envs_[env].last; }
  // Whether the env has lost an episode, and the trainer has yet to be told.
  bool is_lost(uint32_t env) const { return count_ > 0 && envs_[env].loss; }
  bool any() const { return count_ > 0; }

  // Marks the env's episode as lost. The env must have begun, and its slot must hold a reset from
  // its new worker.
  void lose(uint32_t env, const std::string& reason);
  // As lose(), for an episode that another pool lost, with `rows` as its last observation.
  void inherit(uint32_t env, std::string_view rows, bool ended, const std::string& reason);
  // Fills the slot of a lost env with the result of the step that ends its episode.
  void truncate(uint32_t env, Autoreset mode) const;
  // Undoes truncate(), if the trainer will not get the result. The next step then ends the episode.
  void take_back(uint32_t env) const;

  // `saved` is an env's dict of proto/snapshot.h. check() throws std::invalid_argument.
  void save(uint32_t env, Value& saved) const;
  static void check(const Value& saved);
  void load(uint32_t env, const Value& saved);

 private:
  // An env's observation rows, and the parts of a record that go with them.
  struct Frame {
    std::string rows;
    std::string parts;
  };
  struct Loss {
    std::string reason;
    Frame next;  // the start of the episode after the lost one
  };
  struct Env {
    std::optional<Frame> last;
    bool ended = false;
    std::optional<Loss> loss;
  };

  void set_loss(uint32_t env, std::optional<Loss> loss);

  const Batch& batch_;
  std::vector<Env> envs_;  // empty until one is needed
  uint32_t count_ = 0;
  std::string buffer_;
};

}  // namespace envring::client
