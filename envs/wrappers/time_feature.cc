// sb3-contrib's TimeFeatureWrapper, for a Box.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

class TimeFeature final : public ObservationLayer {
  static inline const Name kSteps{"_current_step"}, kLimit{"_max_steps"}, kTesting{"_test_mode"},
      kDtype{"dtype"}, kMethod{"_get_obs"};

 public:
  using ObservationLayer::ObservationLayer;

  Outcome step(nb::handle action) override {
    count(kSteps);
    return ObservationLayer::step(action);
  }

 private:
  nb::object observe(nb::handle observation) override {
    const std::optional<int64_t> steps = integer_in(get(kSteps));
    const int64_t limit = integer_in(get(kLimit)).value_or(0);
    const std::optional<Numbers> given = Numbers::of(observation);
    const nb::object testing = get(kTesting);
    if (!steps || limit <= 0 || !given || !given->is_array() ||
        given->type != float_type(get(kDtype)) || !PyBool_Check(testing.ptr())) {
      return call_method(kMethod, observation);
    }
    const double left = 1 - (static_cast<double>(*steps) / static_cast<double>(limit));
    return append(*given, testing.ptr() == Py_True ? 1 : left, given->type);
  }
};

ENVRING_LAYER(TimeFeature);

}  // namespace
}  // namespace envring::stack
