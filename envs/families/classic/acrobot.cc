// Acrobot-v1: swing a chain of two links above a line, with a motor at the joint between them.
#include <array>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "envs/built_in.h"
#include "envs/families/classic/reset_bounds.h"
#include "envs/numpy_math.h"

namespace envring::envs {
namespace {

constexpr double kGravity = 9.8;

// Wraps into [-pi, pi] one turn at a time, since a remainder would round differently.
double wrapped(double angle) {
  if (std::abs(angle) > 1e8) throw std::runtime_error("the simulation has diverged");
  while (angle > kPi) angle -= 2 * kPi;
  while (angle < -kPi) angle += 2 * kPi;
  return angle;
}

class Acrobot {
 public:
  explicit Acrobot(env::Fields kwargs)
      : dt_(kwargs.number("dt", 0.2)),
        inner_length_(kwargs.number("LINK_LENGTH_1", 1.0)),
        inertia_(kwargs.number("LINK_MOI", 1.0)),
        noise_(kwargs.number("torque_noise_max", 0.0)),
        mass_{kwargs.number("LINK_MASS_1", 1.0), kwargs.number("LINK_MASS_2", 1.0)},
        centre_{kwargs.number("LINK_COM_POS_1", 0.5), kwargs.number("LINK_COM_POS_2", 0.5)},
        max_speed_{kwargs.number("MAX_VEL_1", 4 * kPi), kwargs.number("MAX_VEL_2", 9 * kPi)},
        squares_{pow2(inner_length_), pow2(centre_[0]), pow2(centre_[1])},
        torques_(kwargs.numbers("AVAIL_TORQUE", {-1, 0, 1})),
        centrifugal_(kwargs.text("book_or_nips", "book") != "nips") {}

  env::Spec spec() const {
    return {env::Space::box<float>({-1, -1, -1, -1, -max_speed_[0], -max_speed_[1]},
                                   {1, 1, 1, 1, max_speed_[0], max_speed_[1]}),
            env::Space::discrete(3), 500};
  }

  void reset(env::Io& io, env::Fields options) {
    const ResetBounds bounds(options, -0.1, 0.1);
    for (double& value : state_) value = static_cast<float>(io.uniform(bounds.low, bounds.high));
    is_float32_ = true;
    observe<float>(io);
  }

  void step(env::Io& io) {
    double torque = torques_.at(io.choice());
    if (noise_ > 0) torque += io.uniform(-noise_, noise_);
    integrate(torque);
    for (size_t link = 0; link < 2; ++link) {
      state_[link] = wrapped(state_[link]);
      state_[link + 2] = clip(state_[link + 2], -max_speed_[link], max_speed_[link]);
    }
    is_float32_ = false;
    observe<double>(io);
    const bool above = -cosine(state_[0]) - cosine(state_[1] + state_[0]) > 1.0;
    io.finish(above ? 0 : -1, above);
  }

  void state(env::State& state) {
    state("state", std::span(state_));
    state("is_float32", is_float32_);
  }

  void parameters(env::Parameters& parameter) {
    parameter("LINK_MASS_1", mass_[0], kLeastMass);
    parameter("LINK_MASS_2", mass_[1], kLeastMass);
  }

 private:
  using Vector = std::array<double, 4>;  // both angles, and then their speeds

  // The classical Runge-Kutta method.
  void integrate(double torque) {
    std::array<Vector, 4> slopes{slope(state_, torque)};
    for (size_t stage = 1; stage < slopes.size(); ++stage) {
      Vector probe = state_;
      const double reach = stage == 3 ? dt_ : dt_ / 2;
      for (size_t i = 0; i < probe.size(); ++i) probe[i] += reach * slopes[stage - 1][i];
      slopes[stage] = slope(probe, torque);
    }
    for (size_t i = 0; i < state_.size(); ++i) {
      state_[i] += dt_ / 6 * (slopes[0][i] + 2 * slopes[1][i] + 2 * slopes[2][i] + slopes[3][i]);
    }
  }

  // The equations of motion from Sutton and Barto, with each product in Gymnasium's order.
  Vector slope(const Vector& at, double torque) const {
    const auto [shoulder, elbow, shoulder_speed, elbow_speed] = at;
    const auto [length_squared, inner_squared, outer_squared] = squares_;
    const double fold = cosine(elbow);
    const double bend = sine(elbow);
    const double coupling = mass_[1] * inner_length_ * centre_[1];

    const double spread = length_squared + outer_squared + (2 * inner_length_ * centre_[1] * fold);
    const double whole = (mass_[0] * inner_squared) + (mass_[1] * spread) + inertia_ + inertia_;
    const double cross =
        (mass_[1] * (outer_squared + inner_length_ * centre_[1] * fold)) + inertia_;
    const double outer_load =
        mass_[1] * centre_[1] * kGravity * cosine(shoulder + elbow - (kPi / 2));
    const double moment = (mass_[0] * centre_[0]) + (mass_[1] * inner_length_);
    const double inner_load = (-coupling * pow2(elbow_speed) * bend) -
                              (2 * coupling * elbow_speed * shoulder_speed * bend) +
                              (moment * kGravity * cosine(shoulder - (kPi / 2))) + outer_load;

    double drive = torque + (cross / whole * inner_load);
    if (centrifugal_) drive -= coupling * pow2(shoulder_speed) * bend;
    const double elbow_gain =
        (drive - outer_load) / (mass_[1] * outer_squared + inertia_ - pow2(cross) / whole);
    return {shoulder_speed, elbow_speed, -(cross * elbow_gain + inner_load) / whole, elbow_gain};
  }

  template <class T>
  void observe(env::Io& io) const {
    auto* out = io.observation<float>();
    for (size_t link = 0; link < 2; ++link) {
      out[2 * link] = static_cast<float>(cosine(static_cast<T>(state_[link])));
      out[(2 * link) + 1] = static_cast<float>(sine(static_cast<T>(state_[link])));
      out[4 + link] = static_cast<float>(state_[link + 2]);
    }
  }

  Vector state_{};
  double dt_, inner_length_, inertia_, noise_;
  std::array<double, 2> mass_, centre_, max_speed_;
  std::array<double, 3> squares_;
  std::vector<double> torques_;
  bool centrifugal_;
  bool is_float32_ = false;  // true after a reset; only the drawing needs to know
};

ENVRING_BUILT_IN(Acrobot, 1);

}  // namespace
}  // namespace envring::envs
