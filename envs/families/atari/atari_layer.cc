// ale-py's AtariEnv as a layer. ALE is under the GPL, so it is reached only through Python.
#include <memory>

#include "envs/families/atari/screen.h"
#include "envs/stack/tape.h"

namespace envring::stack {
namespace {

// The layer's settings are the env's `ale`, whether it observes `ram`, `grey` and `sound`, and
// whether it is `continuous`.
class Atari final : public Layer {
  static inline const Name kSkip{"_frameskip"}, kActions{"_action_set"}, kAct{"act"},
      kOver{"game_over"}, kTruncated{"game_truncated"}, kLives{"lives"},
      kEpisodeFrame{"getEpisodeFrameNumber"}, kFrame{"getFrameNumber"},
      kEpisodeFrameKey{"episode_frame_number"}, kFrameKey{"frame_number"},
      kThreshold{"continuous_action_threshold"};

 public:
  explicit Atari(const Subject& subject)
      : Layer(subject),
        ale_(setting("ale")),
        observes_ram_(flag("ram")),
        observes_sound_(flag("sound")),
        is_continuous_(flag("continuous")),
        screen_(std::make_shared<Screen>(ale_, flag("grey"))) {}

  Outcome step(nb::handle action) override {
    const nb::object skip = get(kSkip);
    const std::optional<int64_t> fixed = integer_in(skip);
    if (!(fixed || PyTuple_CheckExact(skip.ptr())) || (is_continuous_ && !is_joystick(action))) {
      return step_in_python(action);
    }
    Tape::note(object(), action);
    const int64_t frames =
        fixed ? *fixed : nb::cast<int64_t>(object().attr("np_random").attr("integers")(*skip));
    const nb::object button =
        is_continuous_ ? button_for(action) : nb::object(get(kActions)[action]);
    const nb::object strength = is_continuous_ ? nb::object(action[0]) : nb::float_(1.0);
    double reward = 0;
    for (int64_t frame = 0; frame < frames; ++frame) {
      reward += nb::cast<double>(call(ale_, kAct, button, strength));
    }

    Outcome outcome{.reward = nb::float_(reward),
                    .terminated = call(ale_, kOver, nb::handle(Py_False)),
                    .truncated = call(ale_, kTruncated),
                    .info = nb::dict()};
    const nb::object episode_frame = call(ale_, kEpisodeFrame);
    const Attributes info(outcome.info);
    info.set(kLives, call(ale_, kLives));
    info.set(kEpisodeFrameKey, episode_frame);
    info.set(kFrameKey, call(ale_, kFrame));
    // A ROM is loaded only between episodes, so forget the palette whenever an episode starts.
    const auto now = nb::cast<int64_t>(episode_frame);
    if (now <= std::exchange(last_frame_, now)) screen_->forget_colours();
    observe(outcome);
    return outcome;
  }

 private:
  static bool is_joystick(nb::handle action) {
    const std::optional<Numbers> given = Numbers::of(action);
    return given && given->is_float32() && given->shape.size() == 1 && given->size == 3;
  }

  // The action is a radius, an angle and a trigger. NumPy's float32 sines depend on the processor.
  nb::object button_for(nb::handle action) const {
    const nb::module_ numpy = nb::module_::import_("numpy");
    const nb::object threshold = get(kThreshold);
    const auto lean = [&](const char* function) {
      const nb::object reach = nb::object(action[0]) * numpy.attr(function)(action[1]);
      return int{reach > threshold} - int{reach < -threshold};
    };
    return object().attr("map_action_idx")(lean("cos"), lean("sin"),
                                           nb::object(action[2]) > threshold);
  }

  void observe(Outcome& outcome) const {
    if (observes_ram_) {
      outcome.observation = ale_.attr("getRAM")();
    } else {
      outcome.picture = screen_;
    }
    if (!observes_sound_) return;
    outcome.develop();
    const nb::dict both;
    both["image"] = outcome.observation;
    both["sound"] = ale_.attr("getAudio")();
    outcome.observation = both;
  }

  nb::handle ale_;
  bool observes_ram_, observes_sound_, is_continuous_;
  std::shared_ptr<Screen> screen_;
  int64_t last_frame_ = 0;
};

ENVRING_LAYER(Atari);

}  // namespace
}  // namespace envring::stack
