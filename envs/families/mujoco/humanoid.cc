// Humanoid-v4 and v5: a biped that must run without falling.
#include <optional>

#include "envs/families/mujoco/humanoid_body.h"

namespace envring::envs {
namespace {

template <int kVersion>
class Humanoid final : public HumanoidBody {
 public:
  explicit Humanoid(env::Fields kwargs)
      : HumanoidBody(kwargs, kVersion, "humanoid.xml"),
        forward_weight_(kwargs.number("forward_reward_weight", 1.25)),
        contact_weight_(kVersion == 5 ? kwargs.number("contact_cost_weight", 5e-7) : 0),
        health_(kwargs, kVersion, 5.0),
        height_(kwargs, "healthy_z_range", 1.0, 2.0) {
    if (kVersion == 5) contact_range_.emplace(kwargs, "contact_cost_range", -kInfinity, 10.0);
  }

  void reset(env::Io& io, env::Fields /*options*/) {
    scatter(io, Noise::kUniform);
    if (kVersion == 5) report_posture(io);
  }

  void step(env::Io& io) {
    const Point before = mass_centre();
    simulate(io, true);
    const Point after = mass_centre();
    const Point velocity = velocity_between(before, after);
    const double forward = forward_weight_ * velocity[0];
    const double control = control_cost();
    const double contact =
        contact_range_ ? contact_range_->clip(contact_weight_ * squared_forces()) : 0;
    const bool healthy = height_.surrounds(qpos()[2]);
    io.finish(forward + health_.reward(healthy) - (control + contact), health_.ends(healthy));

    if (kVersion == 4) {
      io.info("reward_linvel", forward);
      io.info("reward_quadctrl", -control);
      health_.report(io, "reward_alive", healthy, false);
      report_place(io, after);
      report_velocity(io, velocity);
      io.info("forward_reward", forward);
    } else {
      report_posture(io);
      report_velocity(io, velocity);
      health_.report(io, "reward_survive", healthy, false);
      io.info("reward_forward", forward);
      io.info("reward_ctrl", -control);
      io.info("reward_contact", -contact);
    }
  }

 private:
  Point mass_centre() const {
    const std::span<const double> mass = model().body_mass();
    Point moment{};
    for (size_t i = 0; i < mass.size(); ++i) {
      moment[0] += mass[i] * xipos()[3 * i];
      moment[1] += mass[i] * xipos()[(3 * i) + 1];
    }
    const auto total = sum<double>(0, mass.size(), [&](size_t i) { return mass[i]; });
    return {moment[0] / total, moment[1] / total};
  }

  void report_posture(const env::Io& io) const {
    report_place(io, root(), false);
    report_tendons(io);
    io.info("distance_from_origin", norm(root()));
  }

  double forward_weight_;
  double contact_weight_;
  Health health_;
  Range height_;
  std::optional<Range> contact_range_;
};

ENVRING_V4_AND_V5(Humanoid);

}  // namespace
}  // namespace envring::envs
