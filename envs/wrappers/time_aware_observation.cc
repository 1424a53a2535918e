// Gymnasium's TimeAwareObservation, for a Box.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

// Its settings are `flatten` and `normalize`, and `dtype`, which is the Box's.
class TimeAwareObservation final : public ObservationLayer {
  static inline const Name kSteps{"timesteps"}, kLimit{"max_timesteps"};

 public:
  explicit TimeAwareObservation(const Subject& subject)
      : ObservationLayer(subject),
        flattens_(nb::cast<bool>(setting("flatten"))),
        normalizes_(nb::cast<bool>(setting("normalize"))),
        type_(float_type(setting("dtype"))) {}

  Outcome step(nb::handle action) override {
    count(kSteps);
    return ObservationLayer::step(action);
  }

 private:
  nb::object observe(nb::handle observation) override {
    const int64_t steps = integer_in(get(kSteps)).value_or(-1);
    const int64_t limit = integer_in(get(kLimit)).value_or(0);
    if (steps < 0 || steps > INT32_MAX || limit <= 0) return {};
    const auto whole = static_cast<int32_t>(steps);
    const auto share = static_cast<float>(static_cast<double>(steps) / static_cast<double>(limit));
    if (!flattens_) {
      nb::dict both;
      both["obs"] = observation;
      both["time"] = normalizes_ ? python::copy_array(ENVRING_FLOAT32, 1, {}, &share)
                                 : python::copy_array(ENVRING_INT32, 1, {}, &whole);
      return both;
    }
    const std::optional<Numbers> given = Numbers::of(observation);
    if (!given || !given->is_array() || given->type != type_) return {};
    // Appending an int32 to a float32 array gives float64.
    return append(*given, normalizes_ ? static_cast<double>(share) : whole,
                  normalizes_ ? given->type : Scalar::Type::kFloat64);
  }

  bool flattens_, normalizes_;
  std::optional<Scalar::Type> type_;
};

ENVRING_LAYER(TimeAwareObservation);

}  // namespace
}  // namespace envring::stack
