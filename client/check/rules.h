// The rules that a native env must keep, each as a test on real pools.
#pragma once

#include <span>
#include <string>

#include "envring/pool.h"

namespace envring::check {

struct Subject {
  std::string id;
  Kwargs kwargs;
  int steps = 500;
};

struct Rule {
  const char* title;
  // Returns why the rule does not apply, or an empty text. Throws if the rule is broken.
  std::string (*test)(const Subject& subject);
};

// All rules. If the first is broken, the others cannot be tested.
std::span<const Rule> rules();

}  // namespace envring::check
