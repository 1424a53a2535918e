// Gymnasium's FlattenObservation, for a Box.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

// Its settings are the `env` whose space the wrapper's function reads in each step, and the class
// `Box`.
class FlattenObservation final : public ObservationLayer {
  static inline const Name kSpace{"observation_space"}, kDtype{"dtype"};

 public:
  explicit FlattenObservation(const Subject& subject)
      : ObservationLayer(subject), env_(setting("env")), box_(setting("Box")) {}

 private:
  nb::object observe(nb::handle observation) override {
    const nb::object space = attribute(env_, kSpace);
    PyArrayObject* array = plain_array(observation);
    if (array == nullptr || !space.type().is(box_)) return {};
    if (attribute(space, kDtype).ptr() != reinterpret_cast<PyObject*>(PyArray_DESCR(array)))
      return {};
    return python::copy_array(python::type_of(PyArray_DESCR(array)), PyArray_SIZE(array), {},
                              PyArray_DATA(array));
  }

  nb::handle env_, box_;
};

ENVRING_LAYER(FlattenObservation);

}  // namespace
}  // namespace envring::stack
