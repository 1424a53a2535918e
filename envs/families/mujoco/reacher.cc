// Reacher-v4 and v5: an arm of two links that must touch a target.
#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion>
class Reacher final : public Robot {
 public:
  explicit Reacher(env::Fields kwargs)
      : Robot(kwargs, {"reacher.xml", 2, 0.1, 4, 50}),
        distance_weight_(kwargs.number("reward_dist_weight", 1)),
        control_weight_(Scalar::from_kwarg(kwargs, "reward_control_weight", 1)),
        tip_(body("fingertip")),
        target_(body("target")) {}

  void reset(env::Io& io, env::Fields /*options*/) {
    clear(io);
    for (double& value : qpos()) value += io.uniform(-0.1, 0.1);
    const std::span<double> goal = qpos().last(2);
    do {
      for (double& value : goal) value = io.uniform(-0.2, 0.2);
    } while (!(norm(goal) < 0.2));
    std::ranges::copy(goal, drawn_.begin());
    for (double& value : qvel()) value += io.uniform(-0.005, 0.005);
    std::ranges::fill(qvel().last(2), 0);
    settle(io);
  }

  void step(env::Io& io) {
    const Vector before = offset(tip_, target_);  // v4 pays for where the arm was
    simulate(io);
    const double distance =
        -norm(kVersion == 4 ? before : offset(tip_, target_)) * distance_weight_;
    const Scalar control = control_weight_ * -squared_action(io, ctrl().size());
    io.finish(distance + control.value, false);
    io.info("reward_dist", distance);
    control.report(io, "reward_ctrl");
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the batch calls it by this class
  void state(env::State& state) {
    Robot::state(state);
    if (!state.loading() || state.has("goal")) state("goal", std::span(drawn_));
  }

 private:
  void observe(Observer& out) const override {
    for (const double angle : qpos().first(2)) out.add(cosine(angle));
    for (const double angle : qpos().first(2)) out.add(sine(angle));
    out.add(qpos(), 2);
    out.add(qvel().first(2));
    const Vector gap = offset(tip_, target_);
    out.add(std::span(gap).first(kVersion == 4 ? 3 : 2));
  }

  double distance_weight_;
  Scalar control_weight_;
  size_t tip_, target_;
  std::array<double, 2> drawn_{};  // drawn by the last reset; only calls read it
};

ENVRING_V4_AND_V5(Reacher);

}  // namespace
}  // namespace envring::envs
