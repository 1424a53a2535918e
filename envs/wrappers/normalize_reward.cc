// Gymnasium's NormalizeReward.
#include "envs/wrappers/moments.h"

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
    if (!outcome.goes_on() || !normalize(outcome.reward)) return finish_in_python(action, outcome);
    return outcome;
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
    if (!std::isfinite(sum) ||
        (updates.ptr() == Py_True && !moments->add({sum, Scalar::Type::kFloat64})))
      return false;
    set(kReturn, python::copy_array(ENVRING_FLOAT64, 1, {}, &sum));
    const double scaled = (*given)[0] / moments->deviation(0, *epsilon);
    reward = python::make_scalar(ENVRING_FLOAT64, &scaled);
    return true;
  }

  nb::handle class_;
};

ENVRING_LAYER(NormalizeReward);

}  // namespace
}  // namespace envring::stack
