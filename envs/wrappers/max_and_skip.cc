// SB3's MaxAndSkipEnv.
#include <memory>

#include "envs/atari/screen.h"

namespace envring::stack {
namespace {

class MaxAndSkip final : public Layer {
  static inline const Name kSkip{"_skip"}, kBuffer{"_obs_buffer"};

 public:
  using Layer::Layer;

  Outcome step(nb::handle action) override {
    const int64_t skip = integer_in(get(kSkip)).value_or(0);
    if (skip < 1) return step_in_python(action);
    Outcome outcome;
    double total = 0;
    for (int64_t left = skip - 1; left >= 0; --left) {
      outcome = step_below_blindly(action);
      const bool ended = is_true(outcome.terminated) || is_true(outcome.truncated);
      if (left < 2) keep(outcome, 1 - left);
      total += float_of(outcome.reward);
      if (ended) break;
    }
    outcome.reward = nb::float_(total);
    observe(outcome);
    return outcome;
  }

 private:
  void keep(Outcome& outcome, size_t row) const {
    const nb::object buffer = get(kBuffer);
    auto* screen = dynamic_cast<Screen*>(outcome.picture.get());
    if (screen != nullptr && screen->paint_row(buffer, row)) return;
    outcome.develop();
    checked(PyObject_SetItem(buffer.ptr(), nb::int_(row).ptr(), outcome.observation.ptr()));
  }

  void observe(Outcome& outcome) const {
    const nb::object buffer = get(kBuffer);
    PyArrayObject* pair = plain_array(buffer);
    const bool is_images = pair != nullptr && PyArray_TYPE(pair) == NPY_UINT8 &&
                           PyArray_NDIM(pair) > 1 && PyArray_DIM(pair, 0) == 2;
    brightest_->pair = buffer;
    outcome.picture = is_images ? brightest_ : nullptr;
    outcome.observation = is_images ? nb::object() : buffer.attr("max")(0);
  }

  std::shared_ptr<Brightest> brightest_ = std::make_shared<Brightest>();
};

ENVRING_LAYER(MaxAndSkip);

}  // namespace
}  // namespace envring::stack
