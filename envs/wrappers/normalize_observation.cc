// Gymnasium's NormalizeObservation.
#include "envs/wrappers/moments.h"

namespace envring::stack {
namespace {

class NormalizeObservation final : public ObservationLayer {
  static inline const Name kMoments{"obs_rms"}, kEpsilon{"epsilon"},
      kUpdates{"_update_running_mean"};

 public:
  explicit NormalizeObservation(const Subject& subject)
      : ObservationLayer(subject), class_(setting("RunningMeanStd")) {}

 private:
  nb::object observe(nb::handle observation) override {
    const std::optional<Numbers> given = Numbers::of(observation);
    std::optional<Moments> moments = Moments::of(get(kMoments), class_);
    const std::optional<double> epsilon = Numbers::weak(get(kEpsilon));
    const nb::object updates = get(kUpdates);
    if (!given || !moments || !epsilon || !PyBool_Check(updates.ptr()) || !given->is_array() ||
        !given->has_shape_of(moments->mean()) ||
        (updates.ptr() == Py_True && !moments->add(*given))) {
      return {};
    }
    const Numbers& mean = moments->mean();
    const bool single = given->is_float32() && mean.is_float32();
    return Numbers::make(Scalar::Type::kFloat32, given->shape, [&](size_t i) {
      const double centred = (*given)[i] - mean[i];
      return (single ? static_cast<float>(centred) : centred) / moments->deviation(i, *epsilon);
    });
  }

  nb::handle class_;
};

ENVRING_LAYER(NormalizeObservation);

}  // namespace
}  // namespace envring::stack
