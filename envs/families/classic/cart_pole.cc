// CartPole-v1: keep a pole upright by pushing its cart left or right.
#include <array>
#include <cmath>

#include "envs/built_in.h"
#include "envs/families/classic/reset_bounds.h"
#include "envs/numpy_math.h"

namespace envring::envs {
namespace {

class CartPole {
 public:
  explicit CartPole(env::Fields kwargs)
      : gravity_(kwargs.number("gravity", 9.8)),
        pole_mass_(kwargs.number("masspole", 0.1)),
        cart_mass_(kwargs.number("masscart", 1.0)),
        total_mass_(kwargs.number("total_mass", pole_mass_ + cart_mass_)),
        length_(kwargs.number("length", 0.5)),
        pole_moment_(kwargs.number("polemass_length", pole_mass_ * length_)),
        force_(kwargs.number("force_mag", 10.0)),
        tau_(kwargs.number("tau", 0.02)),
        angle_limit_(kwargs.number("theta_threshold_radians", 12 * 2 * kPi / 360)),
        x_limit_(kwargs.number("x_threshold", 2.4)),
        explicit_euler_(kwargs.text("kinematics_integrator", "euler") == "euler"),
        sutton_barto_(kwargs.flag("sutton_barto_reward", false)) {}

  env::Spec spec() const {
    return {env::Space::box<float>({-2 * x_limit_, -kInfinity, -2 * angle_limit_, -kInfinity},
                                   {2 * x_limit_, kInfinity, 2 * angle_limit_, kInfinity}),
            env::Space::discrete(2), 500};
  }

  void reset(env::Io& io, env::Fields options) {
    const ResetBounds bounds(options, -0.05, 0.05);
    for (double& value : state_) value = io.uniform(bounds.low, bounds.high);
    has_fallen_ = false;
    observe(io);
  }

  // With the calls to libm out of step(), the processor overlaps the divisions of several envs.
  void prepare() noexcept {
    const double angle = state_[2];
    if (std::abs(angle) < 0.8) [[likely]] {  // where sincos() is exact; see numpy_trig.h
      cos_ = std::cos(angle);
      sin_ = std::sin(angle);
    } else {
      cos_ = cosine(angle);
      sin_ = sine(angle);
    }
  }

  void step(env::Io& io) {
    auto& [x, speed, angle, spin] = state_;
    const double cos = cos_;
    const double sin = sin_;
    // Exactly force_ or -force_, with no branch, which a random action would mispredict.
    const double push = static_cast<double>((2 * io.choice()) - 1) * force_;
    const double drive = (push + pole_moment_ * (spin * spin) * sin) / total_mass_;
    const double angular = (gravity_ * sin - cos * drive) /
                           (length_ * (4.0 / 3.0 - pole_mass_ * (cos * cos) / total_mass_));
    const double linear = drive - (pole_moment_ * angular * cos / total_mass_);
    integrate(x, speed, linear);
    integrate(angle, spin, angular);

    const int fallen = (std::abs(x) > x_limit_ ? 1 : 0) | (std::abs(angle) > angle_limit_ ? 1 : 0);
    const int reward = sutton_barto_ ? -fallen : 1 - (fallen & int{has_fallen_});
    has_fallen_ = (fallen | int{has_fallen_}) != 0;
    observe(io);
    io.finish(reward, fallen != 0);
  }

  void state(env::State& state) {
    state("state", std::span(state_));
    state("has_fallen", has_fallen_);
    state("total_mass", total_mass_);
    state("polemass_length", pole_moment_);
  }

  void parameters(env::Parameters& parameter) {
    parameter("masscart", cart_mass_, kLeastMass);
    parameter("masspole", pole_mass_, kLeastMass);
    if (parameter.changed()) {
      total_mass_ = pole_mass_ + cart_mass_;
      pole_moment_ = pole_mass_ * length_;
    }
    parameter("gravity", gravity_);
  }

 private:
  void integrate(double& position, double& velocity, double acceleration) const {
    const double next = velocity + (tau_ * acceleration);
    position += tau_ * (explicit_euler_ ? velocity : next);
    velocity = next;
  }

  void observe(env::Io& io) const {
    for (size_t i = 0; i < state_.size(); ++i) {
      io.observation<float>()[i] = static_cast<float>(state_[i]);
    }
  }

  // cos_ and sin_ lie apart, or the compiler copies both in one load, which stalls on sincos()'s
  // two stores.
  double cos_ = 1;
  std::array<double, 4> state_{};
  double sin_ = 0;
  double gravity_, pole_mass_, cart_mass_, total_mass_, length_, pole_moment_, force_, tau_;
  double angle_limit_, x_limit_;
  bool explicit_euler_, sutton_barto_;
  bool has_fallen_ = false;
};

ENVRING_BUILT_IN(CartPole, 1);

}  // namespace
}  // namespace envring::envs
