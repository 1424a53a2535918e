// A number that promotes as NumPy's scalars do, where types depend on kwargs, actions or state.
#pragma once

#include <algorithm>
#include <compare>
#include <functional>

#include "envring/env.hpp"

namespace envring::envs {

struct Scalar {
  // An operation has the higher type of its operands, so a Python number yields to a float32.
  enum class Type : uint8_t { kPython, kFloat32, kFloat64 };

  static Scalar from_kwarg(const env::Fields& kwargs, const char* name, double fallback) {
    const envring_field* field = kwargs.find(name);
    if (field == nullptr || (field->type & ENVRING_PLAIN) != 0) {
      return {kwargs.number(name, fallback)};
    }
    return {kwargs.number(name, fallback),
            field->type == ENVRING_FLOAT32 ? Type::kFloat32 : Type::kFloat64};
  }

  Scalar operator-() const { return {-value, type}; }
  Scalar operator+(Scalar other) const { return apply(other, std::plus()); }
  Scalar operator-(Scalar other) const { return apply(other, std::minus()); }
  Scalar operator*(Scalar other) const { return apply(other, std::multiplies()); }
  bool operator==(Scalar other) const { return apply(other, std::equal_to()).value != 0; }
  bool operator<(Scalar other) const { return apply(other, std::less()).value != 0; }
  bool operator>=(Scalar other) const { return apply(other, std::greater_equal()).value != 0; }

  // Reports the value as an info, with its NumPy type.
  void report(const env::Io& io, const char* key) const {
    if (type == Type::kFloat32) return io.info(key, static_cast<float>(value));
    io.info(key, value);
  }

  // Clips to the bounds. The result is this value or a bound, and has that one's type.
  Scalar within(Scalar low, Scalar high) const {
    if (*this < low) return low;
    return high < *this ? high : *this;
  }

  template <class Operation>
  Scalar apply(Scalar other, Operation operation) const {
    const Type result = std::max(type, other.type);
    if (result != Type::kFloat32)
      return {static_cast<double>(operation(value, other.value)), result};
    return {
        static_cast<double>(operation(static_cast<float>(value), static_cast<float>(other.value))),
        result};
  }

  double value = 0;
  Type type = Type::kPython;
};

}  // namespace envring::envs
