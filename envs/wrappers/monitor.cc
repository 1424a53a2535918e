// SB3's Monitor.
#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

class Monitor final : public Layer {
  static inline const Name kNeedsReset{"needs_reset"}, kRewards{"rewards"},
      kTotalSteps{"total_steps"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    if (get(kNeedsReset).ptr() != Py_False) return step_in_python(action);
    Outcome outcome = step_below_blindly(action);
    const nb::object rewards = get(kRewards);
    if (!outcome.goes_on() || !PyList_CheckExact(rewards.ptr()))
      return finish_in_python(action, outcome);
    checked(PyList_Append(rewards.ptr(), checked(PyNumber_Float(outcome.reward.ptr())).ptr()));
    count(kTotalSteps);
    return outcome;
  }
};

ENVRING_LAYER(Monitor);

}  // namespace
}  // namespace envring::stack
