// Gymnasium's TransformReward and ClipReward.
#include "envs/wrappers/formula.h"

namespace envring::stack {
namespace {

class TransformReward final : public Layer {
  static inline const Name kMethod{"reward"};

 public:
  explicit TransformReward(const Subject& subject) : Layer(subject), formula_(setting("formula")) {}

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below(action);
    nb::object ours = formula_(outcome.reward);
    outcome.reward = ours ? std::move(ours) : call_method(kMethod, outcome.reward);
    return outcome;
  }

 private:
  Formula formula_;
};

ENVRING_LAYER(TransformReward);

}  // namespace
}  // namespace envring::stack
