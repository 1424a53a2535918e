// Pusher-v5: an arm that must push a cylinder to a goal. v4 does not load on MuJoCo 3 or later.
#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

constexpr size_t kArmJoints = 7;

class Pusher final : public Robot {
 public:
  explicit Pusher(env::Fields kwargs)
      : Robot(kwargs, {"pusher_v5.xml", 5, 0.005, kArmJoints + 4, 100}),
        near_weight_(kwargs.number("reward_near_weight", 0.5)),
        distance_weight_(kwargs.number("reward_dist_weight", 1)),
        control_weight_(Scalar::from_kwarg(kwargs, "reward_control_weight", 0.1)),
        hand_(body("tips_arm")),
        cylinder_(body("object")),
        goal_(body("goal")) {}

  // The last four joints slide the cylinder and the goal.
  void reset(env::Io& io, env::Fields /*options*/) {
    clear(io);
    const std::span<double> cylinder = qpos().last(4).first(2);
    do {
      cylinder[0] = io.uniform(-0.3, 0);
      cylinder[1] = io.uniform(-0.2, 0.2);
    } while (!(norm(cylinder) > 0.17));
    std::ranges::copy(cylinder, drawn_.begin());
    std::ranges::fill(qpos().last(2), 0);
    for (double& value : qvel()) value += io.uniform(-0.005, 0.005);
    std::ranges::fill(qvel().last(4), 0);
    settle(io);
  }

  void step(env::Io& io) {
    simulate(io);
    const double near = -norm(offset(cylinder_, hand_)) * near_weight_;
    const double distance = -norm(offset(cylinder_, goal_)) * distance_weight_;
    const Scalar control = control_weight_ * -squared_action(io, ctrl().size());
    io.finish(distance + control.value + near, false);
    io.info("reward_dist", distance);
    control.report(io, "reward_ctrl");
    io.info("reward_near", near);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the batch calls it by this class
  void state(env::State& state) {
    Robot::state(state);
    if (!state.loading() || state.has("cylinder_pos")) state("cylinder_pos", std::span(drawn_));
  }

 private:
  void observe(Observer& out) const override {
    out.add(qpos().first(kArmJoints));
    out.add(qvel().first(kArmJoints));
    for (const size_t part : {hand_, cylinder_, goal_}) out.add(xpos().subspan(3 * part, 3));
  }

  double near_weight_, distance_weight_;
  Scalar control_weight_;
  size_t hand_, cylinder_, goal_;
  std::array<double, 2> drawn_{};  // drawn by the last reset; only calls read it
};

ENVRING_BUILT_IN(Pusher, 5);

}  // namespace
}  // namespace envring::envs
