// LunarLander: land between two flags, with a main engine and two side engines.
#include <array>
#include <numbers>

#include "envs/families/box2d/simulation.h"
#include "envs/stack/stream.h"

namespace envring::stack {
namespace {

// Further settings: whether it is `continuous`, has `wind` and shows its `exhaust`, and for that a
// particle's b2BodyDef and b2FixtureDef, as `particle` and `particle_fixture`.
class LunarLander final : public Simulation {
  static inline const Name kLander{"lander"}, kPad{"helipad_y"}, kAwake{"awake"},
      kWindPhase{"wind_idx"}, kWindPower{"wind_power"}, kGustPhase{"torque_idx"},
      kGustPower{"turbulence_power"}, kForce{"ApplyForceToCenter"}, kTorque{"ApplyTorque"},
      kImpulse{"ApplyLinearImpulse"}, kParticles{"particles"}, kAddBody{"_b2World__CreateBody"},
      kAddFixture{"_b2Body__CreateFixture"}, kDensity{"density"}, kLife{"ttl"}, kAppend{"append"},
      kClean{"_clean_particles"};

 public:
  explicit LunarLander(const Subject& subject)
      : Simulation(subject, kLander, {0, 1}),
        is_continuous_(flag("continuous")),
        has_wind_(flag("wind")),
        shows_exhaust_(flag("exhaust")),
        particle_(setting("particle")),
        particle_fixture_(setting("particle_fixture")),
        main_force_(constant("MAIN_ENGINE_POWER")),
        main_depth_(constant("MAIN_ENGINE_Y_LOCATION") / scale_),
        side_force_(constant("SIDE_ENGINE_POWER")),
        side_reach_(constant("SIDE_ENGINE_AWAY") / scale_),
        side_height_(constant("SIDE_ENGINE_HEIGHT")),
        leg_depth_(constant("LEG_DOWN") / scale_) {}

  Outcome step(nb::handle action) override {
    const std::optional<Throttle> throttle = throttle_of(action);
    const nb::object before = get(kShaping);
    const std::optional<double> pad = double_in(get(kPad));
    if (!throttle || !(before.is_none() || double_in(before)) || !pad || !take_parts() ||
        !stream_.attach(get(kGenerator)) || (has_wind_ && !has_usual_wind())) {
      return step_in_python(action);
    }

    Tape::note(object(), action);
    const nb::object lander = trunk_.object;
    if (has_wind_ && touches(0) == 0 && touches(1) == 0) {
      call(lander, kForce, Point{blow(kWindPhase, kWindPower), 0}.tuple(), nb::bool_(true));
      call(lander, kTorque, nb::float_(blow(kGustPhase, kGustPower)), nb::bool_(true));
    }
    fire(*throttle);
    advance();

    const Point place = exact(library_.position(trunk_.address));
    const Point velocity = exact(library_.velocity(trunk_.address));
    const std::array<double, 8> state = {(place.x - (width_ / 2)) / (width_ / 2),
                                         (place.y - (*pad + leg_depth_)) / (height_ / 2),
                                         velocity.x * (width_ / 2) / fps_,
                                         velocity.y * (height_ / 2) / fps_,
                                         library_.angle(trunk_.address),
                                         20.0 * library_.spin(trunk_.address) / fps_,
                                         touches(0),
                                         touches(1)};
    const auto length = [](double x, double y) { return std::sqrt((x * x) + (y * y)); };
    const double shaping = (-100 * length(state[0], state[1])) -
                           (100 * length(state[2], state[3])) - (100 * std::abs(state[4])) +
                           (10 * state[6]) + (10 * state[7]);
    set(kShaping, numpy_float(shaping));
    if (!is_true(attribute(lander, kAwake))) return outcome_of(state, nb::int_(100), true);
    if (is_true(get(kIsOver)) || std::abs(state[0]) >= 1) {
      return outcome_of(state, nb::int_(-100), true);
    }
    const double gain = before.is_none() ? 0 : shaping - float_of(before);
    const double reward = gain - (throttle->main * 0.3) - (std::abs(throttle->side) * 0.03);
    const bool is_plain = before.is_none() && !(is_continuous_ && reward != 0);
    return outcome_of(state, is_plain ? nb::float_(reward) : numpy_float(reward), false);
  }

 private:
  // Zero is off. The sign of `side` says which engine.
  struct Throttle {
    double main, side;
  };

  nb::object idle_action() const override { return is_continuous_ ? zeros(2) : nb::int_(0); }

  std::optional<Throttle> throttle_of(nb::handle action) const {
    if (!is_continuous_) {
      constexpr std::array<Throttle, 4> kChoices = {{{0, 0}, {0, -1}, {1, 0}, {0, 1}}};
      const std::optional<size_t> choice = choice_in(action, kChoices.size());
      return choice ? std::optional(kChoices[*choice]) : std::nullopt;
    }
    const std::optional<Numbers> given = controls(action, 2);
    if (!given) return std::nullopt;
    const double main = std::min((*given)[0], 1.0);
    const double side = std::clamp((*given)[1], -1.0, 1.0);
    return Throttle{main > 0 ? (main + 1) * 0.5 : 0, std::abs(side) > 0.5 ? side : 0};
  }

  bool has_usual_wind() const {
    return int64_in(get(kWindPhase)) && int64_in(get(kGustPhase)) && double_in(get(kWindPower)) &&
           double_in(get(kGustPower));
  }

  // Two sines whose periods never meet.
  double blow(const Name& phase, const Name& power) const {
    const double time = float_of(get(phase));
    count(phase);
    return std::tanh(envs::sine(0.02 * time) + envs::sine(std::numbers::pi * 0.01 * time)) *
           float_of(get(power));
  }

  void fire(Throttle throttle) const {
    const double along = stream_.uniform(-1, 1) / scale_;
    const double across = stream_.uniform(-1, 1) / scale_;
    if (throttle.main == 0 && throttle.side == 0) return;
    const double angle = library_.angle(trunk_.address);
    const double sin = envs::sine(angle);
    const double cos = envs::cosine(angle);
    const Point centre = exact(library_.position(trunk_.address));
    const auto aim = [&](double down, double aside) {
      return Point{(sin * down) + (-cos * aside), (-cos * down) - (sin * aside)};
    };
    if (throttle.main != 0) {
      const Point jet = aim(main_depth_ + (2 * along), across);
      push({centre.x + jet.x, centre.y + jet.y}, jet, main_force_, throttle.main, 3.5);
    }
    if (throttle.side != 0) {
      const Point jet = aim(along, (3 * across) + (sign_of(throttle.side) * side_reach_));
      const Point nozzle = {centre.x + jet.x - (sin * 17 / scale_),
                            centre.y + jet.y + (cos * side_height_ / scale_)};
      push(nozzle, jet, side_force_, std::abs(throttle.side), 0.7);
    }
  }

  void push(Point nozzle, Point jet, double force, double throttle, double density) const {
    const nb::object at = nozzle.tuple();
    const Point impulse = {jet.x * force * throttle, jet.y * force * throttle};
    if (shows_exhaust_) {
      call(emit(at, density, throttle), kImpulse, impulse.tuple(), at, nb::bool_(true));
    }
    call(trunk_.object, kImpulse, Point{-impulse.x, -impulse.y}.tuple(), at, nb::bool_(true));
  }

  nb::object emit(nb::handle at, double density, double life) const {
    assign(particle_, kPosition, at);
    assign(particle_fixture_, kDensity, nb::float_(density));
    nb::object body = call(world_.object, kAddBody, particle_);
    call(body, kAddFixture, particle_fixture_);
    assign(body, kLife, is_continuous_ ? numpy_float(life) : nb::float_(life));
    call(get(kParticles), kAppend, body);
    call_method(kClean, nb::bool_(false));
    return body;
  }

  bool is_continuous_, has_wind_, shows_exhaust_;
  nb::handle particle_, particle_fixture_;
  double main_force_, main_depth_, side_force_, side_reach_, side_height_, leg_depth_;
  Stream stream_;
};

ENVRING_LAYER(LunarLander);

}  // namespace
}  // namespace envring::stack
