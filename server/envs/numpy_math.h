// NumPy's arithmetic, in NumPy's order, so that results match to the last bit.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>

#include "envring/env.hpp"
#include "server/envs/numpy_trig.h"

namespace envring::envs {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kPi = std::numbers::pi;
inline constexpr double kLeastMass = 1e-15;  // MuJoCo's own

// np.sum() of term(begin) to term(end - 1): pairwise, over blocks that add in eight lanes.
template <class T, class Term>
T sum(size_t begin, size_t end, const Term& term) {
  const size_t count = end - begin;
  if (count > 128) {
    const size_t middle = begin + (count / 2) - (count / 2 % 8);
    return sum<T>(begin, middle, term) + sum<T>(middle, end, term);
  }
  T total = 0;
  size_t i = begin;
  if (count >= 8) {
    std::array<T, 8> lanes{};
    for (T& lane : lanes) lane = term(i++);
    while (i + 8 <= end) {
      for (T& lane : lanes) lane += term(i++);
    }
    total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
            ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
  }
  for (; i < end; ++i) total += term(i);
  return total;
}

template <class T>
T sum_of_squares(const T* values, size_t count) {
  return sum<T>(0, count, [values](size_t i) { return values[i] * values[i]; });
}

// np.clip(): NaN stays NaN.
template <class T>
T clip(T value, T low, T high) {
  value = value < low ? low : value;
  return value > high ? high : value;
}

// A scalar's x**2, which is libm's pow() and not always x * x. The volatile keeps the compiler
// from making it so.
template <class T>
T pow2(T value) {
  const volatile T two = 2;
  return std::pow(value, two);
}

// Python's x % y, for y > 0.
inline double modulo(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest < 0 ? rest + y : std::abs(rest);
}

// A number whose NumPy type is only known at run time.
struct Real {
  double value = 0;
  bool is_float32 = false;

  Real operator-() const { return {-value, is_float32}; }
  void report(const env::Io& io, const char* key) const {
    if (is_float32) return io.info(key, static_cast<float>(value));
    io.info(key, value);
  }
};

// A kwarg that multiplies a float32. A Python number becomes a float32 first; an np.float64 does
// not, and makes the product a float64.
class Weight {
 public:
  Weight(const env::Fields& kwargs, const char* name, double fallback)
      : value_(kwargs.number(name, fallback)) {
    const envring_field* field = kwargs.find(name);
    type_ = field != nullptr ? field->type : ENVRING_FLOAT64 | ENVRING_PLAIN;
  }

  double value() const { return value_; }
  bool is_plain() const { return (type_ & ENVRING_PLAIN) != 0; }
  bool is_integer() const { return (type_ & ~ENVRING_PLAIN) < ENVRING_FLOAT16; }

  Real operator*(Real other) const {
    if (!other.is_float32 || !(is_plain() || type_ == ENVRING_FLOAT32)) {
      return {value_ * other.value, false};
    }
    return {static_cast<float>(value_) * static_cast<float>(other.value), true};
  }

 private:
  double value_;
  uint32_t type_;
};

// np.sum(np.square(action)), in the action's own type.
inline Real squared_action(const env::Io& io, size_t size) {
  if (io.action_is_float32()) return {sum_of_squares(io.action_as<float>(), size), true};
  return {sum_of_squares(io.action_as<double>(), size), false};
}

// A kwarg such as healthy_z_range.
struct Range {
  Range(const env::Fields& kwargs, const char* name, double default_low, double default_high) {
    const std::vector<double> bounds = kwargs.numbers(name, {default_low, default_high});
    low = bounds[0];
    high = bounds[1];
  }
  bool surrounds(double value) const { return low < value && value < high; }
  double clip(double value) const { return envs::clip(value, low, high); }

  double low;
  double high;
};

}  // namespace envring::envs
