// What a worker needs of its envs, native or Python.
#pragma once

#include <cstdint>
#include <string_view>

#include "shared/batch.h"
#include "shared/channel.h"

namespace envring::worker {

// An env that fails does not throw: it sets kFailed in its status and adds the error to its record.
class Envs {
 public:
  virtual ~Envs() = default;

  // Answers with a control::BuiltT or a control::FailureT.
  virtual Message build(const control::BuildT& request) = 0;
  // Called once, before anything below.
  virtual void bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) = 0;

  // Steps each env of the range with no autoreset, and fills its rows and its record.
  virtual void step(const Entry& range) = 0;
  virtual void reset(uint32_t env, std::string_view request) = 0;
  virtual void call(uint32_t env, std::string_view request) = 0;

  // The calling thread starts or stops waiting for a command.
  virtual void set_waiting(bool /*waiting*/) {}
  // A wait has brought no command.
  virtual void on_idle() {}
};

}  // namespace envring::worker
