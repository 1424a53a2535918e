// One clip: it lays each frame's tiles out in their grid, and encodes the result.
#pragma once

#include <cstdint>
#include <vector>

#include "control_generated.h"
#include "server/recorder/encoder.h"

namespace envring::recorder {

class Clip {
 public:
  // Throws std::runtime_error, as do the rest.
  Clip(const control::OpenClipT& layout, Fd file);

  // `frames` is the file of proto/frames.h.
  void add(int frames, const control::FrameT& frame);
  void finish() { encoder_.finish(); }

 private:
  control::OpenClipT layout_;
  size_t width_;  // the grid's, each rounded up to an even number
  size_t height_;
  Encoder encoder_;
  std::vector<char> canvas_;
  std::vector<char> tile_;
};

}  // namespace envring::recorder
