// Gymnasium's RunningMeanStd, for batches of one.
#pragma once

#include <type_traits>

#include "envs/stack/numbers.h"

namespace envring::stack {

class Moments {
 public:
  // Nothing unless `object` is exactly of class `cls`, with the usual attributes.
  static std::optional<Moments> of(nb::handle object, nb::handle cls);

  // update() with one sample of the moments' shape. False, with nothing changed, if NumPy would
  // warn.
  bool add(const Numbers& sample);
  // np.sqrt(var + epsilon).
  double deviation(size_t i, double epsilon) const {
    if (variance_.is_float32())
      return std::sqrt(static_cast<float>(variance_[i]) + static_cast<float>(epsilon));
    return std::sqrt(variance_[i] + epsilon);
  }
  const Numbers& mean() const { return mean_; }

 private:
  template <class Own, class Result>
  bool add_as(const Numbers& sample);

  nb::object dict_, mean_object_, variance_object_;
  Numbers mean_, variance_;
  double count_ = 0;
};

}  // namespace envring::stack
