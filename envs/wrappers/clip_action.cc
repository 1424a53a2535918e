// Gymnasium's ClipAction.
#include "envs/stack/formula.h"

namespace envring::stack {
namespace {

// Its setting `env` is the one whose space the wrapper's function reads in each step.
class ClipAction final : public Layer {
  static inline const Name kSpace{"action_space"}, kLow{"low"}, kHigh{"high"}, kMethod{"action"};

 public:
  explicit ClipAction(const Subject& subject) : Layer(subject), env_(setting("env")) {}

  Outcome step(nb::handle action) override {
    const nb::object space = attribute(env_, kSpace);
    const nb::object low = attribute(space, kLow);
    const nb::object high = attribute(space, kHigh);
    const std::array<Formula::Term, 2> clip = {
        {{Formula::Operation::kAtLeast, low}, {Formula::Operation::kAtMost, high}}};
    const nb::object clipped = Formula::apply(clip, action);
    return pass_below(clipped ? clipped : call_method(kMethod, action));
  }

 private:
  nb::handle env_;
};

ENVRING_LAYER(ClipAction);

}  // namespace
}  // namespace envring::stack
