#include "envs/atari/screen.h"

#include <cstring>
#include <stdexcept>

namespace envring::stack {
namespace {

const Name kGetIndices("getScreen"), kGetGrey("getScreenGrayscale"), kGetRgb("getScreenRGB");
constexpr size_t kRun = 8;  // pixels

}  // namespace

Screen::Screen(nb::handle ale, bool is_grey) : ale_(ale), is_grey_(is_grey) {
  const nb::object sizes = ale.attr("getScreenDims")();
  shape_ = {nb::cast<uint64_t>(sizes[0]), nb::cast<uint64_t>(sizes[1]), 3};
  if (shape_[1] % kRun != 0) throw std::invalid_argument("the screen has an unusual width");
  indices_ = new_image(shape(true));
}

// Most rows are the same as the one above, and most runs of pixels as the one before.
template <size_t kChannels>
bool Screen::look_up(const Palette& palette, uint8_t* out) const {
  const size_t rows = shape_[0];
  const size_t columns = shape_[1];
  const uint8_t* in = python::data_of<uint8_t>(indices_);
  uint8_t known = 1;
  uint64_t previous = 0;
  std::array<uint8_t, (kRun * kChannels) + 3> colours{};
  for (size_t row = 0; row < rows; ++row, in += columns, out += columns * kChannels) {
    if (row > 0 && std::memcmp(in, in - columns, columns) == 0) {
      std::memcpy(out, out - (columns * kChannels), columns * kChannels);
      continue;
    }
    for (size_t column = 0; column < columns; column += kRun) {
      uint64_t run = 0;
      std::memcpy(&run, in + column, kRun);
      if (run != previous || row + column == 0) {
        for (size_t i = 0; i < kRun; ++i) {
          const auto& entry = palette[in[column + i]];
          std::memcpy(&colours[i * kChannels], entry.data(), entry.size());
          known &= entry[3];
        }
        previous = run;
      }
      std::memcpy(out + (column * kChannels), colours.data(), kRun * kChannels);
    }
  }
  return known != 0;
}

void Screen::paint(uint8_t* out, bool grey) {
  call(ale_, kGetIndices, indices_);
  Palette& palette = palettes_[grey ? 1 : 0];
  if (grey ? look_up<1>(palette, out) : look_up<3>(palette, out)) return;

  call(ale_, grey ? kGetGrey : kGetRgb,
       python::view_array(ENVRING_UINT8, python::kNoRows, shape(grey), out, indices_));
  const size_t channels = grey ? 1 : 3;
  const uint8_t* const in = python::data_of<uint8_t>(indices_);
  for (size_t i = 0; i < shape_[0] * shape_[1]; ++i) {
    auto& entry = palette[in[i]];
    if (entry[3] != 0) continue;
    std::copy_n(out + (i * channels), channels, entry.begin());
    entry[3] = 1;
  }
}

nb::object Screen::develop() {
  nb::object image = new_image(shape(is_grey_));
  paint(python::data_of<uint8_t>(image), is_grey_);
  return image;
}

bool Screen::paint(nb::handle array, bool grey) {
  uint8_t* const out = bytes_of(array, shape(grey));
  if (out != nullptr) paint(out, grey);
  return out != nullptr;
}

bool Screen::paint_row(nb::handle array, size_t row) {
  uint8_t* const out = bytes_of(array, shape(is_grey_), 1);
  PyArrayObject* rows = python::as_array(array.ptr());
  if (out == nullptr || std::cmp_greater_equal(row, PyArray_DIM(rows, 0))) return false;
  paint(out + (row * PyArray_STRIDE(rows, 0)), is_grey_);
  return true;
}

}  // namespace envring::stack
