// Gymnasium's TransformObservation and RescaleObservation.
#include "envs/wrappers/formula.h"

namespace envring::stack {
namespace {

class TransformObservation final : public ObservationLayer {
 public:
  explicit TransformObservation(const Subject& subject)
      : ObservationLayer(subject), formula_(setting("formula")) {}

 private:
  nb::object observe(nb::handle observation) override { return formula_(observation); }

  Formula formula_;
};

ENVRING_LAYER(TransformObservation);

}  // namespace
}  // namespace envring::stack
