// Gymnasium's FlattenObservation, for a Box.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

// Its setting `dtype` is the Box's.
class FlattenObservation final : public ObservationLayer {
 public:
  explicit FlattenObservation(const Subject& subject)
      : ObservationLayer(subject), dtype_(setting("dtype")) {}

 private:
  nb::object observe(nb::handle observation) override {
    PyArrayObject* array = plain_array(observation);
    if (array == nullptr || dtype_.ptr() != reinterpret_cast<PyObject*>(PyArray_DESCR(array)))
      return {};
    if (PyArray_NDIM(array) == 1 && is_unshared(observation)) return nb::borrow(observation);
    return python::copy_array(python::type_of(PyArray_DESCR(array)), PyArray_SIZE(array), {},
                              PyArray_DATA(array));
  }

  nb::handle dtype_;
};

ENVRING_LAYER(FlattenObservation);

}  // namespace
}  // namespace envring::stack
