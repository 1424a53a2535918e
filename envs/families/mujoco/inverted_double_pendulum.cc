// InvertedDoublePendulum-v4 and v5: keep a pole of two links upright on a cart.
#include <stdexcept>

#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion>
class InvertedDoublePendulum final : public Robot {
 public:
  explicit InvertedDoublePendulum(env::Fields kwargs)
      : Robot(kwargs, {"inverted_double_pendulum.xml", 5, 0.1, 3}), health_(kwargs, kVersion, 10) {
    if (site_xpos().empty()) throw std::invalid_argument("the model has no site at the pole's tip");
  }

  void reset(env::Io& io, env::Fields /*options*/) { scatter(io, Noise::kNormal); }

  void step(env::Io& io) {
    simulate(io);
    const double sway = site_xpos()[0];
    const double height = site_xpos()[2];
    const double distance = (0.01 * pow2(sway)) + pow2(height - 2);
    const double velocity = (1e-3 * pow2(qvel()[1])) + (5e-3 * pow2(qvel()[2]));
    const bool upright = !(height <= 1);
    io.finish(health_.reward(upright) - distance - velocity, health_.ends(upright));
    if (kVersion == 4) return;
    health_.report(io, "reward_survive", upright, true);
    io.info("distance_penalty", -distance);
    io.info("velocity_penalty", -velocity);
  }

 private:
  void observe(Observer& out) const override {
    out.add(qpos()[0]);
    for (const double angle : qpos().subspan(1)) out.add(sine(angle));
    for (const double angle : qpos().subspan(1)) out.add(cosine(angle));
    out.add(qvel(), 0, -10, 10);
    out.add(kVersion == 4 ? qfrc_constraint() : qfrc_constraint().first(1), 0, -10, 10);
  }

  Health health_;
};

ENVRING_V4_AND_V5(InvertedDoublePendulum);

}  // namespace
}  // namespace envring::envs
