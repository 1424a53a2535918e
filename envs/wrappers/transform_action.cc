// Gymnasium's TransformAction, ClipAction and RescaleAction.
#include "envs/wrappers/formula.h"

namespace envring::stack {
namespace {

class TransformAction final : public Layer {
  static inline const Name kMethod{"action"};

 public:
  explicit TransformAction(const Subject& subject) : Layer(subject), formula_(setting("formula")) {}

  Outcome step(nb::handle action) override {
    const nb::object ours = formula_(action);
    return pass_below(ours ? ours : call_method(kMethod, action));
  }

 private:
  Formula formula_;
};

ENVRING_LAYER(TransformAction);

}  // namespace
}  // namespace envring::stack
