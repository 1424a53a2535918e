// Gymnasium's ResizeObservation, and SB3's WarpFrame, which also makes the image grey.
#include "envs/atari/images.h"

namespace envring::stack {
namespace {

// Its settings are the shapes `from` and `to`.
class Resize final : public Layer {
  static inline const Name kMethod{"observation"};

 public:
  explicit Resize(const Subject& subject)
      : Layer(subject), resize_(setting("from"), setting("to")) {}

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below_blindly(action);
    nb::object ours = resize_(outcome);
    outcome.observation = ours ? std::move(ours) : call_method(kMethod, outcome.observation);
    return outcome;
  }

 private:
  Resizer resize_;
};

ENVRING_LAYER(Resize);

}  // namespace
}  // namespace envring::stack
