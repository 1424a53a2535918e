// NumPy's arithmetic, in NumPy's order, so that results match to the last bit.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>

#include "envring/env.hpp"
#include "envs/numpy_scalar.h"
#include "envs/numpy_trig.h"

namespace envring::envs {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kPi = std::numbers::pi;
inline constexpr double kLeastMass = 1e-15;  // a smaller one would divide by zero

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

// A scalar's x**2, which is libm's pow() and not always x * x. The volatile keeps the compiler from
// turning it into a product.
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

// np.sum(np.square(action)), in the action's own type.
inline Scalar squared_action(const env::Io& io, size_t size) {
  if (io.action_is_float32()) {
    return {sum_of_squares(io.action_as<float>(), size), Scalar::Type::kFloat32};
  }
  return {sum_of_squares(io.action_as<double>(), size), Scalar::Type::kFloat64};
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
