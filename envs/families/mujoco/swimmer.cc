// Swimmer-v4 and v5: a chain of links that swims through a viscous plane.
#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion>
class Swimmer final : public Robot {
 public:
  explicit Swimmer(env::Fields kwargs)
      : Robot(kwargs, {"swimmer.xml", 4, 0.1, 2}),
        forward_weight_(kwargs.number("forward_reward_weight", 1.0)),
        control_weight_(Scalar::from_kwarg(kwargs, "ctrl_cost_weight", 1e-4)),
        skipped_(skipped_positions(kwargs, 2)) {}

  void reset(env::Io& io, env::Fields /*options*/) {
    scatter(io, Noise::kUniform);
    if (kVersion == 5) report_place(io, root());
  }

  void step(env::Io& io) {
    const Point before = root();
    simulate(io);
    const Point velocity = velocity_between(before, root());
    const double forward = forward_weight_ * velocity[0];
    const Scalar control = control_weight_ * squared_action(io, ctrl().size());
    io.finish(forward - control.value, false);

    if (kVersion == 4) {
      io.info("reward_fwd", forward);
      (-control).report(io, "reward_ctrl");
    }
    report_place(io, root());
    report_velocity(io, velocity);
    io.info(kVersion == 4 ? "forward_reward" : "reward_forward", forward);
    if (kVersion == 5) (-control).report(io, "reward_ctrl");
  }

 private:
  void observe(Observer& out) const override {
    out.add(qpos(), skipped_);
    out.add(qvel());
  }

  double forward_weight_;
  Scalar control_weight_;
  size_t skipped_;
};

ENVRING_V4_AND_V5(Swimmer);

}  // namespace
}  // namespace envring::envs
