// Images as NumPy's arrays, for the layers that work on them.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "envs/stack/numbers.h"
#include "envs/wrappers/shrinker.h"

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

// A Shrinker for arrays. A shape is a tuple of rows, columns and perhaps channels.
class Resizer {
 public:
  Resizer(nb::handle from, nb::handle to, bool wide = true)
      : from_(sizes_in(from)), to_(sizes_in(to)), shrinker_(shape(from_), shape(to_), wide) {}

  Extent from() const { return from_; }
  size_t bytes_in() const { return shrinker_.in().size(); }

  nb::object operator()(Shrinker::Rows& rows) {
    nb::object image = new_image(to_);
    shrinker_.run(rows, python::data_of<uint8_t>(image));
    return image;
  }
  // Resizes the maximum of two images. `second` may be `first`.
  nb::object operator()(const uint8_t* first, const uint8_t* second) {
    Pair pair(first, second, bytes_in() / from_[0]);
    return (*this)(pair);
  }

 private:
  class Pair final : public Shrinker::Rows {
   public:
    Pair(const uint8_t* first, const uint8_t* second, size_t bytes)
        : first_(first), second_(second), bytes_(bytes) {}

    bool repeats(size_t row, size_t other) const override {
      const auto in = [&](const uint8_t* image) {
        return std::memcmp(image + (row * bytes_), image + (other * bytes_), bytes_) == 0;
      };
      return in(first_) && (second_ == first_ || in(second_));
    }
    void read(size_t row, uint8_t* out) override {
      keep_brightest(first_ + (row * bytes_), second_ + (row * bytes_), out, bytes_);
    }

   private:
    const uint8_t *first_, *second_;
    size_t bytes_;  // the size of a row
  };

  static std::vector<uint64_t> sizes_in(nb::handle tuple) {
    std::vector<uint64_t> sizes;
    for (const nb::handle size : tuple) sizes.push_back(nb::cast<uint64_t>(size));
    return sizes;
  }
  static Shrinker::Shape shape(const std::vector<uint64_t>& sizes) {
    return {sizes.at(0), sizes.at(1), sizes.size() > 2 ? sizes[2] : 1};
  }

  std::vector<uint64_t> from_, to_;
  Shrinker shrinker_;
};

}  // namespace envring::stack
