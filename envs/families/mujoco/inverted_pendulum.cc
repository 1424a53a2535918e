// InvertedPendulum-v4 and v5: keep a pole upright on a cart.
#include "envs/families/mujoco/robot.h"

namespace envring::envs {
namespace {

template <int kVersion>
class InvertedPendulum final : public Robot {
 public:
  explicit InvertedPendulum(env::Fields kwargs)
      : Robot(kwargs, {"inverted_pendulum.xml", 2, 0.01, 2}) {}

  void reset(env::Io& io, env::Fields /*options*/) { scatter(io, Noise::kUniform); }

  void step(env::Io& io) {
    simulate(io);
    const bool upright = is_finite() && std::abs(qpos()[1]) <= 0.2;
    io.finish(kVersion == 4 || upright ? 1 : 0, !upright);
    io.set_reward_type((kVersion == 4 ? ENVRING_FLOAT64 : ENVRING_INT64) | ENVRING_PLAIN);
    if (kVersion == 5) io.info("reward_survive", int64_t{upright}, true);
  }

 private:
  void observe(Observer& out) const override {
    out.add(qpos());
    out.add(qvel());
  }
};

ENVRING_V4_AND_V5(InvertedPendulum);

}  // namespace
}  // namespace envring::envs
