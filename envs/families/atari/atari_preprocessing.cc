// Gymnasium's AtariPreprocessing.
#include "envs/families/atari/screen.h"

namespace envring::stack {
namespace {

// Its settings are the shapes `from` and `to`, and whether it is `grey`, `scales` the result, and
// `ends_with_life`.
class AtariPreprocessing final : public Layer {
  static inline const Name kSkip{"frame_skip"}, kBuffers{"obs_buffer"}, kAle{"ale"},
      kLives{"lives"}, kOver{"game_over"}, kGetGrey{"getScreenGrayscale"}, kGetRgb{"getScreenRGB"},
      kObserve{"_get_obs"};

 public:
  explicit AtariPreprocessing(const Subject& subject)
      : Layer(subject),
        resize_(setting("from"), setting("to")),
        is_grey_(flag("grey")),
        scales_(flag("scales")),
        ends_with_life_(flag("ends_with_life")) {}

  Outcome step(nb::handle action) override {
    const int64_t skip = integer_in(get(kSkip)).value_or(0);
    if (skip < 1) return step_in_python(action);
    Outcome outcome;
    nb::object total = nb::float_(0.0);
    for (int64_t left = skip - 1; left >= 0; --left) {
      outcome = step_below_blindly(action);
      total = checked(PyNumber_InPlaceAdd(total.ptr(), outcome.reward.ptr()));
      if (ends_with_life_) count_lives(outcome);
      set(kOver, outcome.terminated);
      if (is_true(outcome.terminated) || is_true(outcome.truncated)) break;
      if (left < 2) fetch(outcome, get(kBuffers)[left]);
    }
    outcome.picture.reset();
    outcome.observation = observe(skip > 1);
    outcome.reward = std::move(total);
    return outcome;
  }

 private:
  void count_lives(Outcome& outcome) const {
    const nb::object lives = call(attribute(object(), kAle), kLives);
    if (!is_true(outcome.terminated)) {
      outcome.terminated = checked(PyObject_RichCompare(lives.ptr(), get(kLives).ptr(), Py_LT));
    }
    set(kLives, lives);
  }

  void fetch(const Outcome& outcome, const nb::object& buffer) const {
    auto* screen = dynamic_cast<Screen*>(outcome.picture.get());
    uint8_t* const out = screen != nullptr ? bytes_of(buffer, screen->shape(is_grey_)) : nullptr;
    if (out != nullptr) return screen->paint(out, is_grey_);
    call(attribute(object(), kAle), is_grey_ ? kGetGrey : kGetRgb, buffer);
  }

  nb::object observe(bool pools) {
    const nb::object buffers = get(kBuffers);
    uint8_t* const newest = bytes_of(buffers[0], resize_.from());
    const uint8_t* const older = bytes_of(buffers[1], resize_.from());
    if (!PyList_CheckExact(buffers.ptr()) || newest == nullptr || older == nullptr) {
      return call(object(), kObserve);
    }
    if (pools) keep_brightest(newest, older, newest, resize_.bytes_in());
    nb::object image = resize_(newest, newest);
    if (!scales_) return image;
    const uint8_t* const bytes = python::data_of<uint8_t>(image);
    return Numbers::make(Scalar::Type::kFloat32, shape_of(python::as_array(image.ptr())),
                         [&](size_t i) { return static_cast<float>(bytes[i]) / 255.0F; });
  }

  Resizer resize_;
  bool is_grey_, scales_, ends_with_life_;
};

ENVRING_LAYER(AtariPreprocessing);

}  // namespace
}  // namespace envring::stack
