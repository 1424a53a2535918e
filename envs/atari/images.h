// Images as NumPy's arrays, for the layers that work on them.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "envs/atari/shrinker.h"
#include "envs/stack/numbers.h"

namespace envring::stack {

using Extent = std::span<const uint64_t>;

// The bytes of a plain, writable array of uint8 with that shape after `skip` dimensions, or null.
inline uint8_t* bytes_of(nb::handle object, Extent shape, int skip = 0) {
  PyArrayObject* array = plain_array(object);
  const bool fits = array != nullptr && PyArray_TYPE(array) == NPY_UINT8 &&
                    PyArray_ISWRITEABLE(array) && python::has_shape(array, shape, skip);
  return fits ? static_cast<uint8_t*>(PyArray_DATA(array)) : nullptr;
}

inline nb::object new_image(Extent shape) {
  return python::new_array(ENVRING_UINT8, python::kNoRows, shape);
}

inline void keep_brightest(const uint8_t* first, const uint8_t* second, uint8_t* out, size_t size) {
  for (size_t i = 0; i < size; ++i) out[i] = std::max(first[i], second[i]);
}

// The maximum of the two images in an array.
class Brightest final : public Picture {
 public:
  nb::object develop() override {
    PyArrayObject* both = python::as_array(pair.ptr());
    nb::object image = new_image(shape_of(both).subspan(1));
    const size_t size = PyArray_NBYTES(both) / 2;
    const uint8_t* first = python::data_of<uint8_t>(pair);
    keep_brightest(first, first + size, python::data_of<uint8_t>(image), size);
    return image;
  }

  nb::object pair;  // a plain array of uint8
};

// A Shrinker for arrays. A shape is a tuple of rows, columns and perhaps channels.
class Resizer {
 public:
  Resizer(nb::handle from, nb::handle to, bool wide = true)
      : from_(sizes_in(from)), to_(sizes_in(to)), shrinker_(shape(from_), shape(to_), wide) {}

  Extent from() const { return from_; }
  size_t bytes_in() const { return shrinker_.in().size(); }

  nb::object operator()(const uint8_t* first, const uint8_t* second) {
    nb::object image = new_image(to_);
    shrinker_.run(first, second, python::data_of<uint8_t>(image));
    return image;
  }

  // Empty if the observation is not an image of the shape `from`. It is then developed.
  nb::object operator()(Outcome& outcome) {
    if (const auto* brightest = dynamic_cast<Brightest*>(outcome.picture.get())) {
      if (const uint8_t* pair = bytes_of(brightest->pair, from_, 1)) {
        outcome.picture.reset();
        return (*this)(pair, pair + bytes_in());
      }
    }
    outcome.develop();
    const uint8_t* image = bytes_of(outcome.observation, from_);
    return image != nullptr ? (*this)(image, image) : nb::object();
  }

 private:
  static std::vector<uint64_t> sizes_in(nb::handle tuple) {
    std::vector<uint64_t> sizes;
    for (const nb::handle size : tuple) sizes.push_back(nb::cast<uint64_t>(size));
    return sizes;
  }
  static atari::Shrinker::Shape shape(const std::vector<uint64_t>& sizes) {
    return {sizes.at(0), sizes.at(1), sizes.size() > 2 ? sizes[2] : 1};
  }

  std::vector<uint64_t> from_, to_;
  atari::Shrinker shrinker_;
};

}  // namespace envring::stack
