// Ant-v4 and v5: a four-legged walker.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion>
class Ant final : public Robot {
 public:
  explicit Ant(env::Fields kwargs)
      : Robot(kwargs, {"ant.xml", 5, 0.1, 3}),
        forward_weight_(kVersion == 5 ? kwargs.number("forward_reward_weight", 1.0) : 1.0),
        control_weight_(Scalar::from_kwarg(kwargs, "ctrl_cost_weight", 0.5)),
        contact_weight_(kwargs.number("contact_cost_weight", 5e-4)),
        health_(kwargs, kVersion, 1.0),
        height_(kwargs, "healthy_z_range", 0.2, 1.0),
        forces_(kwargs, "contact_force_range", -1.0, 1.0),
        torso_(kVersion == 5 ? main_body(kwargs) : body("torso")),
        skipped_(skipped_positions(kwargs, 2)),
        observes_forces_(kVersion == 5 ? kwargs.flag("include_cfrc_ext_in_observation", true)
                                       : kwargs.flag("use_contact_forces", false)) {}

  void reset(env::Io& io, env::Fields /*options*/) {
    scatter(io, Noise::kNormal);
    if (kVersion == 5) report_place(io, root());
  }

  void step(env::Io& io) {
    const bool pays_for_contact = kVersion == 5 || observes_forces_;
    const Point before = torso();
    simulate(io, pays_for_contact);
    const Point velocity = velocity_between(before, torso());
    const double forward = velocity[0] * forward_weight_;
    const Scalar control = control_weight_ * squared_action(io, ctrl().size());
    const double contact = pays_for_contact ? contact_cost() : 0;
    const bool healthy = is_finite() && height_.low <= qpos()[2] && qpos()[2] <= height_.high;
    io.finish(forward + health_.reward(healthy) - (control.value + contact), health_.ends(healthy));

    if (kVersion == 5) {
      report_place(io, root());
      report_velocity(io, velocity);
    }
    io.info("reward_forward", forward);
    // With contact forces, v4 reports their cost under the control cost's name.
    (kVersion == 4 && pays_for_contact ? Scalar{-contact} : -control).report(io, "reward_ctrl");
    if (kVersion == 5) io.info("reward_contact", -contact);
    health_.report(io, "reward_survive", healthy, false);
    if (kVersion == 4) {
      report_place(io, torso());
      report_velocity(io, velocity);
      io.info("forward_reward", forward);
    }
  }

 private:
  size_t main_body(const env::Fields& kwargs) const {
    const envring_field* field = kwargs.find("main_body");
    if (field != nullptr && field->type == ENVRING_TEXT) {
      return body(std::string(kwargs.text("main_body", "")));
    }
    const double index = kwargs.number("main_body", 1);
    if (!(index >= 0 && 3 * index + 3 <= static_cast<double>(xpos().size()))) {
      throw std::invalid_argument("'main_body' is not a body of the model");
    }
    return static_cast<size_t>(index);
  }

  Point torso() const { return {xpos()[3 * torso_], xpos()[(3 * torso_) + 1]}; }

  double contact_cost() const {
    const std::span<const double> forces = cfrc_ext();
    return contact_weight_ * sum<double>(0, forces.size(), [&](size_t i) {
             const double force = forces_.clip(forces[i]);
             return force * force;
           });
  }

  void observe(Observer& out) const override {
    out.add(qpos(), skipped_);
    out.add(qvel());
    if (observes_forces_) out.add(cfrc_ext(), kVersion == 5 ? 6 : 0, forces_.low, forces_.high);
  }

  double forward_weight_;
  Scalar control_weight_;
  double contact_weight_;
  Health health_;
  Range height_;
  Range forces_;
  size_t torso_;
  size_t skipped_;
  bool observes_forces_;
};

ENVRING_V4_AND_V5(Ant);

}  // namespace
}  // namespace envring::envs
