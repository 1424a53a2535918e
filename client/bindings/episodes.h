// Reports the end of an episode as SB3's Monitor would, for envs that have none. With a cheap env
// this happens in almost every step of a pool.
#pragma once

#include <cstdint>

#include "shared/python/numpy_api.h"

namespace envring::python {

class Episodes {
 public:
  // `monitors` is an envring._shared.monitors.Monitors.
  explicit Episodes(nb::object monitors);

  // `lost` is what rounding has taken from `total`.
  void report(uint32_t env, nb::handle info, double total, double lost, uint32_t steps) const;

 private:
  nb::object monitors_;
  nb::list plans_;
  nb::str episode_key_{"episode"}, return_key_{"r"}, length_key_{"l"}, time_key_{"t"};
};

}  // namespace envring::python
