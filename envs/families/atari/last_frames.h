// The last two frames of a skip, as a picture of their maximum.
//
// They belong in an array of the wrapper's. While no Python code can look at that, frames of an
// emulator stay palette indices, which are a third of the bytes, and settle() paints them later.
#pragma once

#include <array>
#include <vector>

#include "envs/families/atari/screen.h"

namespace envring::stack {

class LastFrames final : public Picture, private Shrinker::Rows {
 public:
  // Takes the wrapper's array as it is now, and returns whether it holds two plain images.
  bool use(nb::object buffer) {
    if (!buffer.is(buffer_)) settle();
    buffer_ = std::move(buffer);
    PyArrayObject* array = plain_array(buffer_);
    return array != nullptr && PyArray_NDIM(array) > 1 && PyArray_DIM(array, 0) == 2 &&
           bytes_of(buffer_, shape_of(array)) != nullptr;
  }

  // buffer[place] = the observation
  void keep(size_t place, Outcome& outcome, bool may_wait) {
    is_waiting_[place] = false;
    auto* screen = dynamic_cast<Screen*>(outcome.picture.get());
    if (screen == nullptr || !holds(screen->shape(screen->is_grey()))) {
      outcome.develop();
      checked(PyObject_SetItem(buffer_.ptr(), nb::int_(place).ptr(), outcome.observation.ptr()));
    } else if (may_wait && !screen->is_grey()) {
      screen->capture(stills_[place], false);
      is_waiting_[place] = true;
    } else {
      screen->paint(frame(place), screen->is_grey());
    }
  }

  void settle() {
    for (size_t place = 0; place < 2; ++place) {
      if (std::exchange(is_waiting_[place], false)) stills_[place].paint<3>(frame(place));
    }
  }

  nb::object develop() override {
    settle();
    nb::object image = new_image(shape_of(array()).subspan(1));
    keep_brightest(frame(0), frame(1), python::data_of<uint8_t>(image), PyArray_STRIDE(array(), 0));
    return image;
  }

  // The resized maximum, or an empty object if the frames do not have the shape that `resize`
  // takes.
  nb::object resized(Resizer& resize) {
    if (!holds(resize.from())) return {};
    if (is_waiting_[0] && is_waiting_[1]) return resize(static_cast<Rows&>(*this));
    settle();
    return resize(frame(0), frame(1));
  }

 private:
  PyArrayObject* array() const { return python::as_array(buffer_.ptr()); }
  bool holds(Extent shape) const {
    return bytes_of(buffer_, shape, 1) != nullptr && PyArray_DIM(array(), 0) == 2;
  }
  uint8_t* frame(size_t place) const {
    return python::data_of<uint8_t>(buffer_) + (place * PyArray_STRIDE(array(), 0));
  }

  bool repeats(size_t row, size_t other) const override {
    return stills_[0].repeats(row, other) && stills_[1].repeats(row, other);
  }
  void read(size_t row, uint8_t* out) override {
    other_row_.resize(3 * stills_[0].columns);
    stills_[0].paint_row<3>(row, out);
    stills_[1].paint_row<3>(row, other_row_.data());
    keep_brightest(out, other_row_.data(), out, other_row_.size());
  }

  nb::object buffer_;
  std::array<Still, 2> stills_;
  std::array<bool, 2> is_waiting_{};
  std::vector<uint8_t> other_row_;
};

}  // namespace envring::stack
