// Lays an envring._pool.protocol.Results out in the two forms that libraries use: infos by key, or
// by env. A face may use either, or read the Results itself.
#pragma once

#include "shared/python/objects.h"

namespace envring::python {

class Layout {
 public:
  // `batcher` is an envring._face.batching.Batcher, and `add_info` is as InfoColumns takes it.
  Layout(nb::object loads, const nb::object& batcher, nb::object add_info);

  // A column and a mask for each key. An env that was reset in its step has that reset's info, and
  // the step's under "final_info", beside "final_obs".
  nb::dict infos_by_key(const nb::tuple& results);
  // A tuple with each env's info.
  nb::object infos_by_env(const nb::tuple& results);

  // Returns (observations, rewards, terminated, truncated, infos by key). This method and
  // step_by_env() leave `outcomes` to the caller.
  nb::object step_by_key(const nb::tuple& results);
  // (observations, rewards in their own type, whether each episode ended, infos by env). Each info
  // says under `cut_key` whether its episode was truncated and did not terminate, and has any final
  // observation under `final_key`.
  nb::object step_by_env(const nb::tuple& results, nb::handle cut_key, nb::handle final_key);
  // A tuple of `earlier`, which has an item for each env, with the infos of `resets` laid over it.
  nb::object reset_infos(const nb::tuple& results, nb::handle earlier);

 private:
  nb::object observations(const nb::tuple& results) const;
  nb::object filled(nb::handle form, const nb::tuple& results) const;
  // Each env's info, or a copy of `usual` for an env that has none.
  nb::object infos_or(const nb::tuple& results, const nb::dict& usual);
  nb::object decode(nb::handle info);

  ObjectCodec codec_;
  nb::object batch_, stack_, form_;
  nb::object add_info_;
};

}  // namespace envring::python
