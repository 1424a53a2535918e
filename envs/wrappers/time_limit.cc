// Gymnasium's TimeLimit, and rl-zoo's, which differs only in an episode's last step.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

class TimeLimit final : public Layer {
  static inline const Name kElapsed{"_elapsed_steps"}, kLimit{"_max_episode_steps"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below_blindly(action);
    const std::optional<int64_t> elapsed = integer_in(get(kElapsed));
    const std::optional<int64_t> limit = integer_in(get(kLimit));
    if (!elapsed || !limit || *elapsed + 1 >= *limit) return finish_in_python(action, outcome);
    set(kElapsed, nb::int_(*elapsed + 1));
    return outcome;
  }
};

ENVRING_LAYER(TimeLimit);

}  // namespace
}  // namespace envring::stack
