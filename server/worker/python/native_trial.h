// Native envs that Python steps one by one in its own process, for the twin's check.
#pragma once

#include <string>

#include "server/worker/in_process.h"
#include "shared/python/objects.h"

namespace envring::worker {

namespace nb = nanobind;

// reset() and step() return what a Gymnasium env does. An env that fails throws std::runtime_error.
class NativeTrial {
 public:
  // `kwargs` has a dict of plain values for each env.
  NativeTrial(const std::string& id, const nb::list& kwargs);

  // (the observation's leaf, the action's leaf, the kwargs that the envs read).
  nb::tuple describe();
  nb::tuple reset(uint32_t env, nb::handle seed);
  nb::tuple step(uint32_t env, nb::handle action);

 private:
  // Runs one command on an env, and returns its info.
  nb::dict run(Op op, uint32_t env);
  nb::object observation(uint32_t env) const;

  python::ObjectCodec codec_;
  InProcess envs_;
};

}  // namespace envring::worker
