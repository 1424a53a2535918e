// Pendulum-v1: swing a pendulum up and hold it there.
#include <array>
#include <cmath>

#include "envs/built_in.h"
#include "envs/numpy_math.h"

namespace envring::envs {
namespace {

class Pendulum {
 public:
  explicit Pendulum(env::Fields kwargs)
      : gravity_(kwargs.number("g", 10.0)),
        mass_(kwargs.number("m", 1.0)),
        length_(kwargs.number("l", 1.0)),
        dt_(kwargs.number("dt", 0.05)),
        max_speed_(kwargs.number("max_speed", 8)),
        max_torque_(kwargs.number("max_torque", 2.0)) {}

  env::Spec spec() const {
    return {env::Space::box<float>({-1, -1, -max_speed_}, {1, 1, max_speed_}),
            env::Space::box<float>({-max_torque_}, {max_torque_}), 200};
  }

  void reset(env::Io& io, env::Fields options) {
    const std::array bounds = {options.number("x_init", kPi), options.number("y_init", 1.0)};
    for (const double bound : bounds) {
      if (!(bound >= 0) || !std::isfinite(bound)) {
        throw std::invalid_argument(
            "the options 'x_init' and 'y_init' must be finite and not negative");
      }
    }
    for (size_t i = 0; i < bounds.size(); ++i) state_[i] = io.uniform(-bounds[i], bounds[i]);
    has_torque_ = false;
    observe(io);
  }

  void step(env::Io& io) {
    if (io.action_is_float32()) return advance(io, *io.action_as<float>());
    advance(io, *io.action_as<double>());
  }

  void state(env::State& state) {
    state("state", std::span(state_));
    state("last_u", last_torque_);
    state("has_last_u", has_torque_);
    if (!state.loading() || state.has("is_float32_u")) state("is_float32_u", torque_is_float32_);
  }

  void parameters(env::Parameters& parameter) {
    parameter("g", gravity_);
    parameter("m", mass_, kLeastMass);
  }

 private:
  // The terms in the torque are computed in the action's type.
  template <class T>
  void advance(env::Io& io, T action) {
    auto& [angle, speed] = state_;
    const T torque = clip<T>(action, -max_torque_, max_torque_);
    const double from_top = modulo(angle + kPi, 2 * kPi) - kPi;
    const double cost =
        pow2(from_top) + (0.1 * pow2(speed)) + (static_cast<T>(0.001) * pow2(torque));
    const T driven = static_cast<T>(3.0 / (mass_ * pow2(length_))) * torque;
    speed += (3 * gravity_ / (2 * length_) * sine(angle) + driven) * dt_;
    speed = clip(speed, -max_speed_, max_speed_);
    angle += speed * dt_;
    last_torque_ = torque;
    has_torque_ = true;
    torque_is_float32_ = std::is_same_v<T, float>;
    observe(io);
    io.finish(-cost, false);
  }

  void observe(env::Io& io) const {
    auto* out = io.observation<float>();
    out[0] = static_cast<float>(cosine(state_[0]));
    out[1] = static_cast<float>(sine(state_[0]));
    out[2] = static_cast<float>(state_[1]);
  }

  std::array<double, 2> state_{};
  double gravity_, mass_, length_, dt_, max_speed_, max_torque_;
  double last_torque_ = 0;  // used only for drawing
  bool has_torque_ = false;
  bool torque_is_float32_ = false;
};

ENVRING_BUILT_IN(Pendulum, 1);

}  // namespace
}  // namespace envring::envs
