// Lays out the infos of an envring._pool.protocol.Results, for any face: by key or by env.
#pragma once

#include "shared/python/objects.h"

namespace envring::python {

class Infos {
 public:
  // `add_info` is as InfoColumns takes it.
  Infos(nb::object loads, nb::object add_info)
      : codec_(nb::none(), std::move(loads)), add_info_(std::move(add_info)) {}

  // A column and a mask for each key. An env that was reset in its step has that reset's info, and
  // the step's under "final_info", beside "final_obs".
  nb::dict by_key(const nb::tuple& results);
  // A tuple with each env's info. Unless `cut_key` is None, each says under that key whether the
  // episode was truncated and did not terminate.
  nb::object by_env(const nb::tuple& results, nb::handle cut_key);
  // One info, as it is in `infos` or `resets`.
  nb::object decode(nb::handle info);

 private:
  ObjectCodec codec_;
  nb::object add_info_;
};

}  // namespace envring::python
