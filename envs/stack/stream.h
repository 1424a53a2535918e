// Draws from a Python env's own `np_random`, as the methods of NumPy's Generator would.
#pragma once

#include <cstdint>

#include <numpy/random/bitgen.h>

#include "envs/stack/layer.h"

namespace envring::stack {

class Stream {
 public:
  // `generator` is the env's `_np_random`. Returns false unless that is exactly a Generator.
  bool attach(nb::handle generator) {
    if (generator.is(generator_)) return true;
    if (!generator.type().is(nb::module_::import_("numpy.random").attr("Generator"))) return false;
    const nb::object capsule = generator.attr("bit_generator").attr("capsule");
    bits_ = static_cast<bitgen_t*>(PyCapsule_GetPointer(capsule.ptr(), "BitGenerator"));
    if (bits_ == nullptr) throw nb::python_error();
    generator_ = nb::borrow(generator);
    return true;
  }

  double random() const { return bits_->next_double(bits_->state); }
  double uniform(double low, double high) const { return low + ((high - low) * random()); }

  // integers(count), for a count above 1, by Lemire's method.
  uint32_t below(uint32_t count) const {
    const uint32_t biased = -count % count;
    for (;;) {
      const uint64_t scaled = uint64_t{bits_->next_uint32(bits_->state)} * count;
      if (static_cast<uint32_t>(scaled) >= biased) return scaled >> 32;
    }
  }

 private:
  nb::object generator_;
  bitgen_t* bits_ = nullptr;
};

inline const Name kGenerator("_np_random");

}  // namespace envring::stack
