// Gymnasium's DtypeObservation.
#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

// Its setting `type` is the class that the wrapper's function calls, such as np.float32.
class DtypeObservation final : public ObservationLayer {
 public:
  explicit DtypeObservation(const Subject& subject)
      : ObservationLayer(subject), type_(setting("type")) {}

 private:
  nb::object observe(nb::handle observation) override {
    return checked(PyObject_CallOneArg(type_.ptr(), observation.ptr()));
  }

  nb::handle type_;
};

ENVRING_LAYER(DtypeObservation);

}  // namespace
}  // namespace envring::stack
