// SB3's StickyActionEnv.
#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

class StickyAction final : public Layer {
  static inline const Name kRandom{"np_random"}, kDraw{"random"}, kLast{"_sticky_action"},
      kProbability{"action_repeat_probability"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    if (call(attribute(object(), kRandom), kDraw) >= get(kProbability)) set(kLast, action);
    return pass_below(attribute(object(), kLast));
  }
};

ENVRING_LAYER(StickyAction);

}  // namespace
}  // namespace envring::stack
