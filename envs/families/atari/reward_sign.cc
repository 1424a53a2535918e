// SB3's ClipRewardEnv.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

class RewardSign final : public Layer {
 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below_blindly(action);
    const double reward = float_of(outcome.reward);
    outcome.reward = numpy_float(std::isnan(reward) ? reward : sign_of(reward));
    return outcome;
  }
};

ENVRING_LAYER(RewardSign);

}  // namespace
}  // namespace envring::stack
