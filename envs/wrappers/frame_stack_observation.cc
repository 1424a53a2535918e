// Gymnasium's FrameStackObservation, for a Box.
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

class FrameStackObservation final : public Layer {
  static inline const Name kQueue{"obs_queue"}, kStacked{"stacked_obs"}, kAppend{"append"},
      kMost{"maxlen"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    Outcome outcome = step_below(action);
    const nb::object queue = get(kQueue);
    const nb::object stacked = get(kStacked);
    PyArrayObject* out = plain_array(stacked);
    const auto fits = [&](nb::handle frame) {
      PyArrayObject* array = plain_array(frame);
      return array != nullptr && PyArray_DESCR(array) == PyArray_DESCR(out) &&
             python::has_shape(out, shape_of(array), 1);
    };
    const nb::tuple frames(queue);
    if (out == nullptr || !PyArray_ISWRITEABLE(out) ||
        std::cmp_not_equal(frames.size(), PyArray_DIM(out, 0)) ||
        integer_in(attribute(queue, kMost)) != PyArray_DIM(out, 0) || !fits(outcome.observation) ||
        !std::all_of(frames.begin(), frames.end(), fits)) {
      return finish_in_python(action, outcome);
    }

    checked(PyObject_CallMethodOneArg(queue.ptr(), kAppend.ptr(), outcome.observation.ptr()));
    const size_t bytes = PyArray_NBYTES(out) / frames.size();
    for (size_t i = 0; i < frames.size(); ++i) {
      const nb::object frame = i + 1 < frames.size() ? frames[i + 1] : outcome.observation;
      std::memmove(PyArray_BYTES(out) + (i * bytes), python::data_of(frame), bytes);
    }
    outcome.observation = checked(PyArray_NewCopy(out, NPY_CORDER));
    return outcome;
  }
};

ENVRING_LAYER(FrameStackObservation);

}  // namespace
}  // namespace envring::stack
