// The "low" and "high" options that most classic-control envs take in a reset.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

#include "envring/env.hpp"

namespace envring::envs {

struct ResetBounds {
  ResetBounds(const env::Fields& options, double default_low, double default_high)
      : low(options.number("low", default_low)), high(options.number("high", default_high)) {
    if (!(low <= high) || !std::isfinite(high - low)) {
      throw std::invalid_argument("the option 'low' (" + std::to_string(low) +
                                  ") must be finite and not above 'high' (" + std::to_string(high) +
                                  ")");
    }
  }

  double low;
  double high;
};

}  // namespace envring::envs
