// What a worker needs of its envs, native or Python.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/worker/episode.h"
#include "shared/data_plane/batch.h"
#include "shared/system/channel.h"

namespace envring::worker {

// An entry of an env's record of changes: see recorded_envs.h.
struct Change {
  std::string key;
  std::string request;  // empty to drop the entry with that key
};

// An env that fails does not throw: it sets kFailed in its status and adds the error to its record.
class Envs {
 public:
  virtual ~Envs() = default;

  // Answers with a control::BuiltT or a control::FailureT.
  virtual Message build(const control::BuildT& request) = 0;
  // What serves the envs, once all are built.
  virtual Envs& built() { return *this; }
  // Called once, before anything below.
  virtual void bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) = 0;

  // Steps each env of the range with no autoreset, and fills its rows and its record.
  virtual void step(const Entry& range) = 0;
  virtual void reset(uint32_t env, std::string_view request) = 0;
  virtual void call(uint32_t env, std::string_view request) = 0;
  virtual Episode& episode(uint32_t env) = 0;
  // What the last call has changed in its env, besides parameters and a loaded state.
  virtual std::vector<Change> take_changes() { return {}; }
  // Whether steps and resets must run on the main thread too, as calls always do.
  virtual bool needs_main_thread() const { return false; }

  // The calling thread starts or stops waiting for a command.
  virtual void set_waiting(bool /*waiting*/) {}
  // A wait has brought no command.
  virtual void on_idle() {}
};

}  // namespace envring::worker
