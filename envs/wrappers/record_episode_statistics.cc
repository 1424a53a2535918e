// Gymnasium's RecordEpisodeStatistics.
#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

class RecordEpisodeStatistics final : public Layer {
  static inline const Name kReturn{"episode_returns"}, kLength{"episode_lengths"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below_blindly(action);
    if (!outcome.goes_on()) return finish_in_python(action, outcome);
    set(kReturn, checked(PyNumber_InPlaceAdd(get(kReturn).ptr(), outcome.reward.ptr())));
    count(kLength);
    return outcome;
  }
};

ENVRING_LAYER(RecordEpisodeStatistics);

}  // namespace
}  // namespace envring::stack
