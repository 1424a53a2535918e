// What an Atari emulator shows now.
//
// ALE gives a screen's palette indices in 1 µs, and takes 20 or more to give its colours. So this
// looks the colours up itself. ALE does not tell its palette: an index's colour is learnt from the
// first screen that has it.
#pragma once

#include <array>
#include <cstdint>

#include "envs/atari/images.h"

namespace envring::stack {

class Screen final : public Picture {
 public:
  // `is_grey` is how the env observes it.
  Screen(nb::handle ale, bool is_grey);

  nb::object develop() override;
  // Into an array, as ALE's getScreenGrayscale() or getScreenRGB(). False if that does not fit.
  bool paint(nb::handle array, bool grey);
  // The same as the env observes it, into a row of an array.
  bool paint_row(nb::handle array, size_t row);
  // Another ROM may have another palette.
  void forget_colours() { palettes_ = {}; }

 private:
  // The channels, and then whether the colour is known.
  using Palette = std::array<std::array<uint8_t, 4>, 256>;

  Extent shape(bool grey) const { return Extent(shape_).first(grey ? 2 : 3); }
  void paint(uint8_t* out, bool grey);
  template <size_t kChannels>
  bool look_up(const Palette& palette, uint8_t* out) const;

  nb::handle ale_;  // which the env holds, and its Step watches
  bool is_grey_;
  std::array<uint64_t, 3> shape_{};
  nb::object indices_;
  std::array<Palette, 2> palettes_{};  // in colour and in grey
};

}  // namespace envring::stack
