// An observation that is an image, and has not been made yet.
//
// Most frames of an emulator are never looked at, and the rest are at once made grey and small.
// So layers hand this on, and the first one that needs an array develops it. It holds only until
// the layer that gave it steps again.
#pragma once

#include <cstdint>

#include "shared/python/numpy_api.h"

namespace envring::stack {

class Picture {
 public:
  Picture() = default;
  Picture(const Picture&) = delete;
  Picture& operator=(const Picture&) = delete;
  virtual ~Picture() = default;

  // Makes the image, as a new array.
  virtual nanobind::object develop() = 0;
};

}  // namespace envring::stack
