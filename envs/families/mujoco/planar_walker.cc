// Hopper and Walker2d, v4 and v5: planar robots that must stay upright. Only Hopper also bounds the
// rest of its state.
#include <algorithm>
#include <optional>

#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion, bool kHops>
class PlanarWalker final : public Robot {
 public:
  explicit PlanarWalker(env::Fields kwargs)
      : Robot(kwargs, {kHops ? "hopper.xml" : kWalkerFile, 4, 5e-3, 3}),
        forward_weight_(kwargs.number("forward_reward_weight", 1.0)),
        control_weight_(Scalar::from_kwarg(kwargs, "ctrl_cost_weight", 1e-3)),
        health_(kwargs, kVersion, 1.0),
        height_(kwargs, "healthy_z_range", kHops ? 0.7 : 0.8, kHops ? kInfinity : 2.0),
        angle_(kwargs, "healthy_angle_range", kHops ? -0.2 : -1.0, kHops ? 0.2 : 1.0),
        skipped_(skipped_positions(kwargs, 1)) {
    if (kHops) rest_.emplace(kwargs, "healthy_state_range", -100.0, 100.0);
  }

  void reset(env::Io& io, env::Fields /*options*/) {
    scatter(io, Noise::kUniform);
    if (kVersion == 5) report_position(io);
  }

  void step(env::Io& io) {
    const double before = qpos()[0];
    simulate(io);
    const double velocity = (qpos()[0] - before) / dt();
    const double forward = forward_weight_ * velocity;
    const Scalar control = control_weight_ * squared_action(io, ctrl().size());
    const bool healthy = is_healthy();
    io.finish(forward + health_.reward(healthy) - control.value, health_.ends(healthy));

    report_position(io);
    io.info("x_velocity", velocity);
    if (kVersion == 4) return;
    io.info("reward_forward", forward);
    (-control).report(io, "reward_ctrl");
    health_.report(io, "reward_survive", healthy, kHops);
  }

 private:
  static constexpr const char* kWalkerFile = kVersion == 4 ? "walker2d.xml" : "walker2d_v5.xml";

  bool is_healthy() const {
    const auto bounded = [&](double value) { return !rest_ || rest_->surrounds(value); };
    return height_.surrounds(qpos()[1]) && angle_.surrounds(qpos()[2]) &&
           std::ranges::all_of(qpos().subspan(2), bounded) && std::ranges::all_of(qvel(), bounded);
  }

  void report_position(const env::Io& io) const {
    io.info("x_position", qpos()[0]);
    if (kVersion == 5) io.info("z_distance_from_origin", qpos()[1] - initial_position(1));
  }

  void observe(Observer& out) const override {
    out.add(qpos(), skipped_);
    out.add(qvel(), 0, -10, 10);
  }

  double forward_weight_;
  Scalar control_weight_;
  Health health_;
  Range height_;
  Range angle_;
  std::optional<Range> rest_;
  size_t skipped_;
};

template <int kVersion>
using Hopper = PlanarWalker<kVersion, true>;
template <int kVersion>
using Walker2d = PlanarWalker<kVersion, false>;

ENVRING_V4_AND_V5(Hopper);
ENVRING_V4_AND_V5(Walker2d);

}  // namespace
}  // namespace envring::envs
