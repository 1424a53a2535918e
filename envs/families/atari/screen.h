// What an Atari emulator shows now.
//
// ALE gives a screen's palette indices in 1 µs, and takes 20 or more to give its colours. So this
// looks the colours up itself. ALE does not tell its palette: an index's colour is learnt from the
// first screen that has it.
#pragma once

#include <array>
#include <cstdint>

#include "envs/families/atari/still.h"
#include "envs/wrappers/images.h"

namespace envring::stack {

class Screen final : public Picture {
 public:
  // `is_grey` says whether the env observes the screen in grey.
  Screen(nb::handle ale, bool is_grey);

  bool is_grey() const { return is_grey_; }
  Extent shape(bool grey) const { return Extent(shape_).first(grey ? 2 : 3); }

  nb::object develop() override;
  // As ALE's getScreenGrayscale() or getScreenRGB().
  void paint(uint8_t* out, bool grey);
  void capture(Still& still, bool grey);
  // Forgets the learnt palette, since another ROM may have another.
  void forget_colours() { palettes_ = {}; }

 private:
  void learn(Palette& palette, const Still& still, bool grey) const;

  nb::handle ale_;  // borrowed: the env holds it, and the env's Step watches it
  bool is_grey_;
  std::array<uint64_t, 3> shape_{};
  std::array<Palette, 2> palettes_{};  // in colour and in grey
  Still latest_;
};

}  // namespace envring::stack
