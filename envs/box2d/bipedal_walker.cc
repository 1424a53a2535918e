// BipedalWalker: walk to the right on two legs, with ten rays that feel the ground.
#include <array>

#include "envs/box2d/rays.h"
#include "envs/box2d/simulation.h"

namespace envring::stack {
namespace {

// Further settings: the address `cast` and the `filter_offset` of rays.h, the class `world` that
// they are for, and the code `report` of the env's own callback.
class BipedalWalker final : public Simulation {
  static inline const Name kHull{"hull"}, kJoints{"joints"}, kLidar{"lidar"}, kScroll{"scroll"},
      kMotorSpeed{"motorSpeed"}, kMotorTorque{"maxMotorTorque"}, kSpeed{"speed"},
      kFraction{"fraction"}, kFrom{"p1"}, kTo{"p2"}, kPointer{"this"}, kReport{"ReportFixture"};
  static constexpr size_t kMotors = 4, kRays = 10;

 public:
  explicit BipedalWalker(const Subject& subject)
      : Simulation(subject),
        cast_(reinterpret_cast<Ray::Cast>(PyLong_AsVoidPtr(setting("cast").ptr()))),
        filter_offset_(nb::cast<size_t>(setting("filter_offset"))),
        world_class_(setting("world")),
        report_(setting("report")),
        speeds_{constant("SPEED_HIP"), constant("SPEED_KNEE")},
        torque_(constant("MOTORS_TORQUE")),
        goal_((constant("TERRAIN_LENGTH") - constant("TERRAIN_GRASS")) * constant("TERRAIN_STEP")) {
    for (size_t i = 0; i < kRays; ++i) {
      const double angle = 1.5 * static_cast<double>(i) / 10;
      reaches_[i] = {envs::sine(angle) * constant("LIDAR_RANGE"),
                     envs::cosine(angle) * constant("LIDAR_RANGE")};
    }
  }

  Outcome step(nb::handle action) override {
    const nb::object hull = get(kHull);
    const nb::object before = get(kShaping);  // None in the step that ends a reset
    const std::optional<Numbers> motors = controls(action, kMotors);
    if (!motors || hull.is_none() || !PyFloat_CheckExact(before.ptr()) || !has_its_own_rays()) {
      return step_in_python(action);
    }
    // NumPy computes in the action's type.
    const auto typed = [&](double value) {
      return motors->is_float32() ? static_cast<float>(value) : value;
    };
    const auto effort = [&](size_t i) { return std::min(std::abs((*motors)[i]), 1.0); };
    const nb::object joints = get(kJoints);
    for (size_t i = 0; i < kMotors; ++i) {
      assign(joints[i], kMotorSpeed, nb::float_(speeds_[i % 2] * sign_of((*motors)[i])));
      assign(joints[i], kMotorTorque, nb::float_(typed(typed(torque_) * effort(i))));
    }
    advance();

    const nb::object position = attribute(hull, kPosition);
    const Point place = point(position);
    const std::array<double, 24> state = observe(hull, position, place);
    set(kScroll, nb::float_(place.x - (width_ / 5)));
    const double shaping = (130 * place.x / scale_) - (5 * std::abs(state[0]));
    set(kShaping, nb::float_(shaping));
    if (is_true(get(kIsOver)) || place.x < 0) return outcome_of(state, nb::int_(-100), true);
    double reward = typed(shaping - float_of(before));
    for (size_t i = 0; i < kMotors; ++i) {
      reward = typed(reward - typed(typed(0.00035 * torque_) * effort(i)));
    }
    return outcome_of(state, Numbers::make(motors->type, {}, [&](size_t) { return reward; }),
                      place.x > goal_);
  }

 private:
  // Each reset makes a new class for them.
  bool has_its_own_rays() const {
    const nb::object rays = get(kLidar);
    if (!get(kWorld).type().is(world_class_) || !PyList_CheckExact(rays.ptr()) ||
        PyList_GET_SIZE(rays.ptr()) != kRays) {
      return false;
    }
    const nb::handle kind = nb::handle(PyList_GET_ITEM(rays.ptr(), 0)).type();
    for (const nb::handle ray : nb::borrow<nb::list>(rays)) {
      if (!ray.type().is(kind)) return false;
    }
    const nb::object report = nb::getattr(kind, kReport.ptr(), nb::none());
    return PyFunction_Check(report.ptr()) && PyFunction_GET_CODE(report.ptr()) == report_.ptr();
  }

  std::array<double, 24> observe(nb::handle hull, nb::handle position, Point place) const {
    const Point velocity = point(attribute(hull, kVelocity));
    std::array<double, 24> state = {number(hull, kAngle), 2 * number(hull, kSpin) / fps_,
                                    0.3 * velocity.x * width_ / fps_,
                                    0.3 * velocity.y * height_ / fps_};
    size_t next = 4;
    for (int i = 0; i < int{kMotors}; ++i) {
      const nb::object joint = get(kJoints)[i];
      const bool is_knee = i % 2 == 1;
      const double angle = number(joint, kAngle);
      state[next++] = is_knee ? angle + 1 : angle;
      state[next++] = number(joint, kSpeed) / speeds_[i % 2];
      if (is_knee) state[next++] = touches(i);
    }

    const nb::object world = get(kWorld);
    const void* const address =
        PyLong_AsVoidPtr(checked(PyNumber_Long(attribute(world, kPointer).ptr())).ptr());
    const auto rounded = [](Point exact) {
      return Ray::Vector{static_cast<float>(exact.x), static_cast<float>(exact.y)};
    };
    for (size_t i = 0; i < kRays; ++i) {
      const Point end = {place.x + reaches_[i].x, place.y - reaches_[i].y};
      Ray ray(filter_offset_);
      ray.cast(cast_, address, rounded(place), rounded(end));
      const nb::object shown = get(kLidar)[i];
      assign(shown, kFraction, nb::float_(state[next++] = ray.fraction));
      assign(shown, kFrom, position);
      assign(shown, kTo, (ray.has_hit ? Point{ray.end.x, ray.end.y} : end).tuple());
    }
    return state;
  }

  Ray::Cast cast_;
  size_t filter_offset_;
  nb::handle world_class_, report_;
  std::array<double, 2> speeds_;  // of a hip and of a knee
  double torque_, goal_;
  std::array<Point, kRays> reaches_{};
};

ENVRING_LAYER(BipedalWalker);

}  // namespace
}  // namespace envring::stack
