// What the layers of Gymnasium's Box2D envs share. They step the Python env's own world, so the env
// can always draw itself.
#pragma once

#include <array>

#include "envs/families/box2d/library.h"
#include "envs/numpy_trig.h"
#include "envs/stack/numbers.h"
#include "envs/stack/tape.h"

namespace envring::stack {

// Its settings, from envring._envs.families.box2d.family:
//   library          for library.h
//   world, body, joint, listener     the classes that it expects those objects to have
//   rebuild          a function that does a reset but for its step, and says whether it could
//   and the constants of the env's module
class Simulation : public Layer {
 public:
  nb::object reset() override {
    if (!is_true(rebuild_(object()))) return {};
    return nb::make_tuple(step(idle_action()).whole()[0], nb::dict());
  }

 protected:
  struct Point {
    double x, y;
    nb::object tuple() const { return nb::make_tuple(x, y); }
  };

  static inline const Name kIsOver{"game_over"}, kShaping{"prev_shaping"}, kPosition{"position"};

  // `feet` are places in the env's `legs`.
  Simulation(const Subject& subject, const Name& trunk, std::array<int, 2> feet)
      : Layer(subject),
        library_{setting("library")},
        fps_(constant("FPS")),
        scale_(constant("SCALE")),
        width_(constant("VIEWPORT_W") / scale_),
        height_(constant("VIEWPORT_H") / scale_),
        world_{setting("world")},
        trunk_{setting("body")},
        feet_{{{setting("body")}, {setting("body")}}},
        listener_{setting("listener")},
        trunk_name_(trunk),
        foot_places_(feet),
        rebuild_(setting("rebuild")) {}

  // One of the binding's objects, and its address.
  struct Part {
    // Takes the object and its address. Returns false unless it is of the expected class.
    bool take(nb::handle now) {
      if (now.is(object)) return true;
      if (!now.type().is(kind)) return false;
      address = box2d::address_of(now);
      object = nb::borrow(now);
      return true;
    }

    nb::handle kind;
    nb::object object;
    box2d::Address address = nullptr;
  };

  virtual nb::object idle_action() const = 0;
  static nb::object zeros(uint64_t size) {
    return Numbers::make(Scalar::Type::kFloat64, {&size, 1}, [](size_t) { return 0.0; });
  }
  double constant(const char* name) const { return float_of(setting(name)); }
  static Point exact(box2d::Vector vector) { return {vector.x, vector.y}; }
  double touches(int foot) const {
    return is_true(attribute(feet_[foot].object, kTouches)) ? 1 : 0;
  }

  // Whether the world, its listener and the bodies are as a reset makes them.
  bool take_parts() {
    if (!world_.take(get(kWorld)) || !trunk_.take(get(trunk_name_))) return false;
    const nb::object legs = get(kLegs);
    return feet_[0].take(legs[foot_places_[0]]) && feet_[1].take(legs[foot_places_[1]]) &&
           listener_.take(attribute(world_.object, kListener)) &&
           attribute(listener_.object, kEnv).is(object());
  }

  // The action's values, or nothing unless it is `count` finite floats.
  static std::optional<Numbers> controls(nb::handle action, size_t count) {
    const std::optional<Numbers> given = Numbers::of(action);
    if (!given || given->shape.size() != 1 || given->size != count) return std::nullopt;
    for (size_t i = 0; i < count; ++i) {
      if (!std::isfinite((*given)[i])) return std::nullopt;
    }
    return given;
  }

  void advance() const {
    const box2d::Listener listener(library_, world_.address, listener_.address,
                                   [this](box2d::Address body, bool begins) {
                                     if (begins && body == trunk_.address)
                                       set(kIsOver, nb::bool_(true));
                                     for (const Part& foot : feet_) {
                                       if (body == foot.address)
                                         assign(foot.object, kTouches, nb::bool_(begins));
                                     }
                                   });
    library_.step(world_.address, static_cast<float>(1 / fps_), 180, 60);
  }

  static Outcome outcome_of(std::span<const double> state, nb::object reward, bool terminated) {
    const uint64_t size = state.size();
    return {Numbers::make(Scalar::Type::kFloat32, {&size, 1}, [&](size_t i) { return state[i]; }),
            std::move(reward), nb::bool_(terminated), nb::bool_(false), nb::dict()};
  }

  box2d::Library library_;
  double fps_, scale_;
  double width_, height_;  // of the view, in the world's units
  Part world_, trunk_;

 private:
  static inline const Name kWorld{"world"}, kLegs{"legs"}, kTouches{"ground_contact"},
      kListener{"contactListener"}, kEnv{"env"};

  std::array<Part, 2> feet_;
  Part listener_;
  const Name& trunk_name_;
  std::array<int, 2> foot_places_;
  nb::handle rebuild_;
};

}  // namespace envring::stack
