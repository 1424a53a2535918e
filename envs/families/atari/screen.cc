#include "envs/families/atari/screen.h"

#include <stdexcept>

namespace envring::stack {
namespace {

const Name kGetIndices("getScreen"), kGetGrey("getScreenGrayscale"), kGetRgb("getScreenRGB");

}  // namespace

Screen::Screen(nb::handle ale, bool is_grey) : ale_(ale), is_grey_(is_grey) {
  const nb::object sizes = ale.attr("getScreenDims")();
  shape_ = {nb::cast<uint64_t>(sizes[0]), nb::cast<uint64_t>(sizes[1]), 3};
  if (shape_[1] % Still::kRun != 0) throw std::invalid_argument("the screen has an unusual width");
}

void Screen::learn(Palette& palette, const Still& still, bool grey) const {
  const nb::object image = new_image(shape(grey));
  call(ale_, grey ? kGetGrey : kGetRgb, image);
  const size_t channels = grey ? 1 : 3;
  const uint8_t* const indices = still.row_at(0);
  for (size_t i = 0; i < still.rows * still.columns; ++i) {
    auto& entry = palette[indices[i]];
    if (entry[3] != 0) continue;
    std::copy_n(python::data_of<uint8_t>(image) + (i * channels), channels, entry.begin());
    entry[3] = 1;
  }
}

void Screen::capture(Still& still, bool grey) {
  if (still.rows != shape_[0] || still.columns != shape_[1]) {
    still = {new_image(shape(true)), shape_[0], shape_[1]};
  }
  call(ale_, kGetIndices, still.indices);
  Palette& palette = palettes_[grey ? 1 : 0];
  still.palette = palette;
  if (still.knows_its_colours()) return;
  learn(palette, still, grey);
  still.palette = palette;
}

void Screen::paint(uint8_t* out, bool grey) {
  capture(latest_, grey);
  grey ? latest_.paint<1>(out) : latest_.paint<3>(out);
}

nb::object Screen::develop() {
  nb::object image = new_image(shape(is_grey_));
  paint(python::data_of<uint8_t>(image), is_grey_);
  return image;
}

}  // namespace envring::stack
