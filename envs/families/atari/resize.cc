// Gymnasium's ResizeObservation, and SB3's WarpFrame, which also makes the image grey.
#include "envs/families/atari/last_frames.h"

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
    nb::object ours = observe(outcome);
    outcome.observation = ours ? std::move(ours) : call_method(kMethod, outcome.observation);
    return outcome;
  }

 private:
  // Empty if the observation is not an image of the shape `from`. A picture is then developed.
  nb::object observe(Outcome& outcome) {
    if (auto* frames = dynamic_cast<LastFrames*>(outcome.picture.get())) {
      if (nb::object image = frames->resized(resize_)) {
        outcome.picture.reset();
        return image;
      }
    }
    outcome.develop();
    const uint8_t* image = bytes_of(outcome.observation, resize_.from());
    return image != nullptr ? resize_(image, image) : nb::object();
  }

  Resizer resize_;
};

ENVRING_LAYER(Resize);

}  // namespace
}  // namespace envring::stack
