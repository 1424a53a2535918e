// The return and the length of an episode so far, as SB3's Monitor sums them.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "shared/values/codec.h"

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
  double lost = 0;  // the rounding error of `total`, which Python's sum() adds back from 3.12 on
  uint32_t steps = 0;
};

// The first rewards of an episode, which a Monitor keeps in a list. The cheapest envs give the same
// one in every step, so those are only counted.
class RewardLog {
 public:
  // Where no real Monitor will get the rewards, an endless episode keeps only this many. Its sum
  // and its length stay right.
  static constexpr size_t kMostForSnapshots = 1 << 14;

  void add(double reward) {
    const auto bits = std::bit_cast<uint64_t>(reward);
    if (repeats_ == 0) first_ = bits;
    if (later_.empty() && bits == first_) {
      ++repeats_;
    } else {
      later_.push_back(reward);
    }
  }

  void clear() {
    repeats_ = 0;
    later_.clear();
  }

  std::vector<double> all() const {
    std::vector<double> rewards(repeats_, std::bit_cast<double>(first_));
    rewards.insert(rewards.end(), later_.begin(), later_.end());
    return rewards;
  }

 private:
  uint64_t first_ = 0;
  size_t repeats_ = 0;
  std::vector<double> later_;
};

}  // namespace envring::worker
