// An env plug-in: push a puck to the middle of a table.
#include <algorithm>
#include <array>
#include <cmath>
#include <envring/env.hpp>

namespace env = envring::env;

class Puck {
 public:
  explicit Puck(env::Fields kwargs) : mass_(kwargs.number("mass", 1.0)) {
    if (!(mass_ > 0)) throw std::invalid_argument("'mass' must be above zero");
  }

  env::Spec spec() const {
    return {.observation = env::Space::unbounded<float>(4),
            .action = env::Space::box<float>({-1, -1}, {1, 1}),
            .max_episode_steps = 100,
            .frame_width = kPixels,
            .frame_height = kPixels,
            .frames_per_second = 1 / kDt};
  }

  void reset(env::Io& io, env::Fields /*options*/) {
    motion_ = {io.uniform(-1, 1), io.uniform(-1, 1), 0, 0};
    std::ranges::copy(motion_, io.observation<float>());
  }

  void step(env::Io& io) {
    for (size_t axis = 0; axis < 2; ++axis) {
      double& speed = motion_[axis + 2];
      speed += kDt * (std::clamp(io.action(axis), -1.0, 1.0) / mass_ - friction_ * speed);
      motion_[axis] += kDt * speed;
    }
    const double distance = std::hypot(motion_[0], motion_[1]);
    std::ranges::copy(motion_, io.observation<float>());
    io.info("distance", distance);
    io.finish(-distance, /*terminated=*/distance < 0.05);
  }

  void state(env::State& state) { state("motion", std::span(motion_)); }
  void parameters(env::Parameters& parameter) { parameter("friction", friction_, /*least=*/0); }

  void render(std::span<uint8_t> rgb) const {
    const auto place = [](size_t pixel) {
      return (4.0 * static_cast<double>(pixel) / kPixels) - 2;
    };
    for (size_t i = 0; i < rgb.size() / 3; ++i) {
      const double gap =
          std::hypot(place(i % kPixels) - motion_[0], place(i / kPixels) + motion_[1]);
      std::fill_n(&rgb[3 * i], 3, gap < 0.15 ? 0 : 255);
    }
  }

 private:
  static constexpr double kDt = 0.05;
  static constexpr uint32_t kPixels = 128;
  std::array<double, 4> motion_{};  // x, y and their speeds
  double mass_;
  double friction_ = 0.5;
};

ENVRING_PLUGIN(Puck)
