// Encodes RGB frames as they come, by piping them to an ffmpeg process of this clip's own.
//
// FFmpeg may be under the GPL, so it is run and never linked.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "control_generated.h"
#include "shared/system/fd.h"
#include "shared/system/process.h"

namespace envring::recorder {

// Everything here throws std::runtime_error.
class Encoder {
 public:
  // Runs the clip's command, which reads frames from descriptor 3 and writes `file` as 4.
  Encoder(const control::OpenClipT& clip, Fd file, uint16_t width, uint16_t height);

  // `rgb` is packed. Indices must grow, and a gap in them is a pause in the clip.
  void add(std::string_view rgb, uint64_t index);
  // Returns when the file is whole.
  void finish();

 private:
  void send(std::string_view bytes);

  Fd log_ = make_memfd("envring-ffmpeg");  // ffmpeg's standard error
  Process ffmpeg_;
  Fd pipe_;
};

}  // namespace envring::recorder
