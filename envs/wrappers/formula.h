// A wrapper's function that is only clips and arithmetic with constants.
// envring._envs.wrappers.formulas finds the terms.
#pragma once

#include <cstdint>
#include <vector>

#include "envs/stack/numbers.h"

namespace envring::stack {

class Formula {
 public:
  // In the order of envring._envs.wrappers.formulas.Operation.
  enum class Operation : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kAtLeast, kAtMost };
  struct Term {
    Operation operation;
    nb::handle operand;  // an array is read anew each time
  };

  // From a list of (operation, operand), which must outlive it, or None for an unknown function.
  explicit Formula(nb::handle terms);

  // The function's result, or an empty object where only NumPy knows the answer, or would warn.
  nb::object operator()(nb::handle input) const;

 private:
  std::vector<Term> terms_;
  mutable std::vector<double> values_;
};

}  // namespace envring::stack
