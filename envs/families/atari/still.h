// One frame of an Atari game as palette indices, with the colours that they stand for.
//
// Most of its rows are the same as the one above, and most runs of pixels as the one before.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "shared/python/numpy_api.h"

namespace envring::stack {

// A colour's channels, and then whether it is known.
using Palette = std::array<std::array<uint8_t, 4>, 256>;

struct Still {
  static constexpr size_t kRun = 8;  // pixels. A row has a whole number of runs.

  const uint8_t* row_at(size_t row) const {
    return python::data_of<uint8_t>(indices) + (row * columns);
  }
  bool repeats(size_t row, size_t other) const {
    return std::memcmp(row_at(row), row_at(other), columns) == 0;
  }

  bool knows_its_colours() const {
    uint8_t known = 1;
    for (size_t row = 0; row < rows; ++row) {
      if (row > 0 && repeats(row, row - 1)) continue;
      for_runs(row, [&](size_t, uint8_t index) { known &= palette[index][3]; }, [](size_t) {});
    }
    return known != 0;
  }

  template <size_t kChannels>
  void paint_row(size_t row, uint8_t* out) const {
    std::array<uint8_t, (kRun * kChannels) + 3> run{};
    for_runs(
        row, [&](size_t i, uint8_t index) { std::memcpy(&run[i * kChannels], &palette[index], 4); },
        [&](size_t column) { std::memcpy(out + (column * kChannels), &run, kRun * kChannels); });
  }

  template <size_t kChannels>
  void paint(uint8_t* out) const {
    const size_t bytes = columns * kChannels;
    for (size_t row = 0; row < rows; ++row, out += bytes) {
      if (row > 0 && repeats(row, row - 1)) {
        std::memcpy(out, out - bytes, bytes);
      } else {
        paint_row<kChannels>(row, out);
      }
    }
  }

  nanobind::object indices;  // a plain array
  size_t rows = 0, columns = 0;
  Palette palette{};

 private:
  // Calls pixel(place, index) within each run that differs from the last, and then end(column).
  template <class Pixel, class End>
  void for_runs(size_t row, const Pixel& pixel, const End& end) const {
    const uint8_t* const in = row_at(row);
    const size_t width = columns;
    for (size_t column = 0; column < width; column += kRun) {
      if (column == 0 || std::memcmp(in + column, in + column - kRun, kRun) != 0) {
        for (size_t i = 0; i < kRun; ++i) pixel(i, in[column + i]);
      }
      end(column);
    }
  }
};

}  // namespace envring::stack
