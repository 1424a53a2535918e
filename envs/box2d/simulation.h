// What the layers of Gymnasium's Box2D envs share.
//
// They step the Python env's own world through the installed Box2D's Python binding. So its
// rounding, its contact listener and its errors are the same, and the env can always draw itself.
#pragma once

#include "envs/numpy_trig.h"
#include "envs/stack/numbers.h"

namespace envring::stack {

// The constants of the env's module are among its settings.
class Simulation : public Layer {
 protected:
  struct Point {
    double x, y;
    nb::object tuple() const { return nb::make_tuple(x, y); }
  };

  static inline const Name kWorld{"world"}, kLegs{"legs"}, kTouches{"ground_contact"},
      kIsOver{"game_over"}, kShaping{"prev_shaping"}, kPosition{"position"}, kAngle{"angle"},
      kVelocity{"linearVelocity"}, kSpin{"angularVelocity"};

  explicit Simulation(const Subject& subject)
      : Layer(subject),
        fps_(constant("FPS")),
        scale_(constant("SCALE")),
        width_(constant("VIEWPORT_W") / scale_),
        height_(constant("VIEWPORT_H") / scale_) {}

  double constant(const char* name) const { return float_of(setting(name)); }
  static double number(nb::handle object, const Name& name) {
    return float_of(attribute(object, name));
  }
  // Of a b2Vec2.
  static Point point(nb::handle vector) { return {number(vector, kX), number(vector, kY)}; }
  double touches(int leg) const { return is_true(attribute(get(kLegs)[leg], kTouches)) ? 1 : 0; }

  // Empty unless the action is that many finite floats.
  static std::optional<Numbers> controls(nb::handle action, size_t count) {
    const std::optional<Numbers> given = Numbers::of(action);
    if (!given || given->shape.size() != 1 || given->size != count) return std::nullopt;
    for (size_t i = 0; i < count; ++i) {
      if (!std::isfinite((*given)[i])) return std::nullopt;
    }
    return given;
  }

  void advance() const {
    call(get(kWorld), kAdvance, nb::float_(1 / fps_), nb::int_(180), nb::int_(60));
  }

  static Outcome outcome_of(std::span<const double> state, nb::object reward, bool terminated) {
    const uint64_t size = state.size();
    return {Numbers::make(Scalar::Type::kFloat32, {&size, 1}, [&](size_t i) { return state[i]; }),
            std::move(reward), nb::bool_(terminated), nb::bool_(false), nb::dict()};
  }

  double fps_, scale_;
  double width_, height_;  // of the view, in the world's units

 private:
  static inline const Name kX{"x"}, kY{"y"}, kAdvance{"Step"};
};

}  // namespace envring::stack
