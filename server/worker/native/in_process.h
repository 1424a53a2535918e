// Native envs over a segment of their own, with no worker process around them.
#pragma once

#include <memory>
#include <string>

#include "server/worker/driver.h"
#include "server/worker/native/native_envs.h"

namespace envring::worker {

class InProcess {
 public:
  // `id` and `kwargs` are as in set_recipe(). Throws std::runtime_error.
  InProcess(const std::string& id, const Value& kwargs, uint32_t num_envs);

  const control::SpacesT& spaces() const { return *shape_.spaces; }
  Batch& batch() const { return *batch_; }
  void run(const Entry& command) { driver_->run(command); }

 private:
  NativeEnvs envs_;
  control::ShapeT shape_;
  std::shared_ptr<Batch> batch_;
  std::optional<Driver> driver_;
};

}  // namespace envring::worker
