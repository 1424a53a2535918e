#include "envs/numpy_trig.h"

#include <array>
#include <cmath>

namespace envring::envs {
namespace {

// The constants are those of NumPy's float32 loops. Highest power first, in the angle's square.
constexpr std::array kSine = {0x1.7d3bbcp-19F, -0x1.a06bbap-13F, 0x1.11119ap-7F, -0x1.555556p-3F,
                              0.0F};
constexpr std::array kCosine = {0x1.98e616p-16F, -0x1.6c06dcp-10F, 0x1.55553cp-5F, -0.5F, 1.0F};
constexpr std::array kQuarterTurn = {0x1.921fbp0F, 0x1.5110b4p-22F, 0x1.846988p-48F};
constexpr float kQuartersPerRadian = 0x1.45f306p-1F;
constexpr float kRounder = 0x1.8p23F;  // adding this rounds a float to an integer
// Past these angles, NumPy calls libm.
constexpr float kSineReach = 117435.992F;
constexpr float kCosineReach = 71476.0625F;

bool processor_fuses() {
#ifdef __x86_64__
  return __builtin_cpu_supports("fma") != 0;
#else
  return true;
#endif
}

// sin(angle + shift * pi / 2).
float shifted_sine(float angle, int shift) {
  const float quarters = std::fma(angle, kQuartersPerRadian, kRounder) - kRounder;
  for (const float piece : kQuarterTurn) angle = std::fma(-quarters, piece, angle);
  const int quadrant = static_cast<int>(quarters) + shift;
  const bool odd = (quadrant & 1) != 0;
  float value = 0;
  for (const float term : odd ? kCosine : kSine) value = std::fma(value, angle * angle, term);
  if (!odd) value = std::fma(value, angle, angle);
  return (quadrant & 2) != 0 ? 0 - value : value;
}

}  // namespace

double sine(double angle) { return std::sin(angle); }
double cosine(double angle) { return std::cos(angle); }

float sine(float angle) {
  return processor_fuses() && std::abs(angle) <= kSineReach ? shifted_sine(angle, 0)
                                                            : std::sin(angle);
}

float cosine(float angle) {
  return processor_fuses() && std::abs(angle) <= kCosineReach ? shifted_sine(angle, 1)
                                                              : std::cos(angle);
}

}  // namespace envring::envs
