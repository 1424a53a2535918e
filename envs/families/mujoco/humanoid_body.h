// The observation and the costs that Humanoid and HumanoidStandup share.
#pragma once

#include "envs/families/mujoco/robot.h"

namespace envring::envs {

class HumanoidBody : public Robot {
 protected:
  HumanoidBody(const env::Fields& kwargs, int version, const char* xml_file)
      : Robot(kwargs, {xml_file, 5, 1e-2, 3}),
        control_weight_(kwargs.number("ctrl_cost_weight", 0.1)),
        skipped_(skipped_positions(kwargs, 2)),
        skipped_bodies_(version == 5 ? 1 : 0),
        with_inertia_(version == 4 || kwargs.flag("include_cinert_in_observation", true)),
        with_velocity_(version == 4 || kwargs.flag("include_cvel_in_observation", true)),
        with_actuators_(version == 4 || kwargs.flag("include_qfrc_actuator_in_observation", true)),
        with_forces_(version == 4 || kwargs.flag("include_cfrc_ext_in_observation", true)) {}

  // Computed from data.ctrl, and so in float64 whatever the action's type.
  double control_cost() const {
    return control_weight_ * sum_of_squares(ctrl().data(), ctrl().size());
  }
  double squared_forces() const { return sum_of_squares(cfrc_ext().data(), cfrc_ext().size()); }

  void report_tendons(const env::Io& io) const {
    io.info("tendon_length", ten_length());
    io.info("tendon_velocity", ten_velocity());
  }

 private:
  // v5 leaves out the world body and the free joint, whose values are always zero.
  void observe(Observer& out) const override {
    out.add(qpos(), skipped_);
    out.add(qvel());
    if (with_inertia_) out.add(cinert(), 10 * skipped_bodies_);
    if (with_velocity_) out.add(cvel(), 6 * skipped_bodies_);
    if (with_actuators_) out.add(qfrc_actuator(), 6 * skipped_bodies_);
    if (with_forces_) out.add(cfrc_ext(), 6 * skipped_bodies_);
  }

  double control_weight_;
  size_t skipped_;
  size_t skipped_bodies_;
  bool with_inertia_, with_velocity_, with_actuators_, with_forces_;
};

}  // namespace envring::envs
