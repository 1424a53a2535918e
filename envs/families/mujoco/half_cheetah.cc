// HalfCheetah-v4 and v5: a planar runner that never falls.
#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion>
class HalfCheetah final : public Robot {
 public:
  explicit HalfCheetah(env::Fields kwargs)
      : Robot(kwargs, {"half_cheetah.xml", 5, 0.1, 1}),
        forward_weight_(kwargs.number("forward_reward_weight", 1.0)),
        control_weight_(Scalar::from_kwarg(kwargs, "ctrl_cost_weight", 0.1)),
        skipped_(skipped_positions(kwargs, 1)) {}

  void reset(env::Io& io, env::Fields /*options*/) {
    scatter(io, Noise::kNormal);
    if (kVersion == 5) io.info("x_position", qpos()[0]);
  }

  void step(env::Io& io) {
    const double before = qpos()[0];
    simulate(io);
    const double velocity = (qpos()[0] - before) / dt();
    const double forward = forward_weight_ * velocity;
    const Scalar control = control_weight_ * squared_action(io, ctrl().size());
    io.finish(forward - control.value, false);

    io.info("x_position", qpos()[0]);
    io.info("x_velocity", velocity);
    io.info(kVersion == 4 ? "reward_run" : "reward_forward", forward);
    (-control).report(io, "reward_ctrl");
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

ENVRING_V4_AND_V5(HalfCheetah);

}  // namespace
}  // namespace envring::envs
