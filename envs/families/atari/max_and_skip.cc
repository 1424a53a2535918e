// SB3's MaxAndSkipEnv.
#include <memory>

#include "envs/families/atari/last_frames.h"
#include "envs/stack/step.h"

namespace envring::stack {
namespace {

class MaxAndSkip final : public Layer {
  static inline const Name kSkip{"_skip"}, kBuffer{"_obs_buffer"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    const int64_t skip = integer_in(get(kSkip)).value_or(0);
    if (skip < 1) return step_in_python(action);
    Outcome outcome;
    double total = 0;
    bool is_images = false;
    for (int64_t left = skip - 1; left >= 0; --left) {
      outcome = step_below_blindly(action);
      const bool ended = is_true(outcome.terminated) || is_true(outcome.truncated);
      is_images = frames_->use(get(kBuffer));
      if (left < 2) frames_->keep(1 - left, outcome, Step::may_put_off());
      total += float_of(outcome.reward);
      if (ended) break;
    }
    outcome.reward = nb::float_(total);
    outcome.picture = is_images ? frames_ : nullptr;
    if (!is_images) outcome.observation = get(kBuffer).attr("max")(0);
    return outcome;
  }

  void settle() override { frames_->settle(); }

 private:
  std::shared_ptr<LastFrames> frames_ = std::make_shared<LastFrames>();
};

ENVRING_LAYER(MaxAndSkip);

}  // namespace
}  // namespace envring::stack
