// SB3's EpisodicLifeEnv.
#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

class EpisodicLife final : public Layer {
  static inline const Name kUnwrapped{"unwrapped"}, kAle{"ale"}, kLives{"lives"},
      kWasOver{"was_real_done"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below_blindly(action);
    set(kWasOver, is_true(outcome.terminated) ? outcome.terminated : outcome.truncated);
    const nb::object lives = call(attribute(attribute(object(), kUnwrapped), kAle), kLives);
    if (nb::int_(0) < lives && lives < get(kLives)) outcome.terminated = nb::bool_(true);
    set(kLives, lives);
    return outcome;
  }
};

ENVRING_LAYER(EpisodicLife);

}  // namespace
}  // namespace envring::stack
