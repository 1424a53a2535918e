// The return and the length of an episode so far, as SB3's Monitor sums them.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "shared/codec.h"

namespace envring::worker {

struct Episode {
  void add(double reward) {
    const double sum = total + reward;
    lost += std::abs(total) >= std::abs(reward) ? (total - sum) + reward : (reward - sum) + total;
    total = sum;
    ++steps;
  }

  void report(Writer writer) const {
    const std::array numbers = {total, lost, static_cast<double>(steps)};
    const uint64_t count = numbers.size();
    writer.part(Part::kEpisode);
    writer.array(ENVRING_FLOAT64, {&count, 1}, numbers.data());
  }

  double total = 0;
  double lost = 0;  // by rounding `total`, which Python's sum() adds back from 3.12 on
  uint32_t steps = 0;
};

}  // namespace envring::worker
