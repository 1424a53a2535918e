// Encodes RGB frames as they come, into a fragmented MP4, through FFmpeg's libraries.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "shared/fd.h"

namespace envring::recorder {

// Everything here throws std::runtime_error.
class Encoder {
 public:
  // The name of the encoder that will be used: $ENVRING_VIDEO_ENCODER, or else the best that opens.
  static const char* choose();
  // Those of our choices that FFmpeg has, best first.
  static std::vector<const char*> available();

  // yuv420p needs an even width and height.
  Encoder(Fd file, int width, int height, double frames_per_second);
  ~Encoder();

  // `rgb` is packed, with a few spare bytes after it. Indices must grow.
  void add(const uint8_t* rgb, int64_t index);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace envring::recorder
