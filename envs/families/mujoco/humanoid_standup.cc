// HumanoidStandup-v4 and v5: a biped that starts on its back and is paid for height.
#include "envs/families/mujoco/humanoid_body.h"

namespace envring::envs {
namespace {

template <int kVersion>
class HumanoidStandup final : public HumanoidBody {
 public:
  explicit HumanoidStandup(env::Fields kwargs)
      : HumanoidBody(kwargs, kVersion, "humanoidstandup.xml"),
        impact_weight_(kwargs.number("impact_cost_weight", 5e-7)),
        impact_range_(kwargs, "impact_cost_range", -kInfinity, 10.0) {
    if (kVersion == 5) kwargs.number("uph_cost_weight", 1);  // Gymnasium takes it and ignores it
  }

  void reset(env::Io& io, env::Fields /*options*/) {
    scatter(io, Noise::kUniform);
    if (kVersion == 5) report_posture(io);
  }

  void step(env::Io& io) {
    simulate(io, true);
    const double height = qpos()[2] / model().timestep();
    const double control = control_cost();
    const double unbounded = impact_weight_ * squared_forces();
    const double impact = impact_range_.clip(unbounded);
    io.finish(height - control - impact + 1, false);

    if (kVersion == 5) report_posture(io);
    io.info("reward_linup", height);
    io.info("reward_quadctrl", -control);
    // v4's bound is a Python integer.
    if (kVersion == 4 && unbounded > impact) return io.info("reward_impact", int64_t{-10}, true);
    io.info("reward_impact", -impact);
  }

 private:
  void report_posture(const env::Io& io) const {
    report_place(io, root(), false);
    io.info("z_distance_from_origin", qpos()[2] - initial_position(2));
    report_tendons(io);
  }

  double impact_weight_;
  Range impact_range_;
};

ENVRING_V4_AND_V5(HumanoidStandup);

}  // namespace
}  // namespace envring::envs
