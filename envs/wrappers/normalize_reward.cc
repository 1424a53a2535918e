// Gymnasium's NormalizeReward.
#include "envs/stack/moments.h"

namespace envring::stack {
namespace {

class NormalizeReward final : public Layer {
  static inline const Name kMoments{"return_rms"}, kReturn{"discounted_reward"}, kGamma{"gamma"},
      kEpsilon{"epsilon"}, kUpdates{"_update_running_mean"};

 public:
  explicit NormalizeReward(const Subject& subject)
      : Layer(subject), class_(setting("RunningMeanStd")) {}

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below(action);
    return outcome.goes_on() && normalize(outcome.reward) ? outcome
                                                          : finish_in_python(action, outcome);
  }

 private:
  bool normalize(nb::object& reward) const {
    const std::optional<Numbers> given = Numbers::of(reward);
    const std::optional<Numbers> earlier = Numbers::of(get(kReturn));
    const std::optional<double> gamma = Numbers::weak(get(kGamma));
    const std::optional<double> epsilon = Numbers::weak(get(kEpsilon));
    std::optional<Moments> moments = Moments::of(get(kMoments), class_);
    const nb::object updates = get(kUpdates);
    if (!given || !earlier || !gamma || !epsilon || !moments || !PyBool_Check(updates.ptr()) ||
        given->is_array() || earlier->shape.size() != 1 || earlier->size != 1 ||
        earlier->is_float32() || moments->mean().is_array() || moments->mean().is_float32()) {
      return false;
    }
    const double sum = ((*earlier)[0] * *gamma) + (*given)[0];
    const nb::object discounted = python::copy_array(ENVRING_FLOAT64, 1, {}, &sum);
    if (!std::isfinite(sum) ||
        (updates.ptr() == Py_True && !moments->add(Numbers::of(discounted).value_or(Numbers()))))
      return false;
    set(kReturn, discounted);
    const double scaled = (*given)[0] / moments->deviation(0, *epsilon);
    reward = python::make_scalar(ENVRING_FLOAT64, &scaled);
    return true;
  }

  nb::handle class_;
};

ENVRING_LAYER(NormalizeReward);

}  // namespace
}  // namespace envring::stack
