// BipedalWalker: walk to the right on two legs, with ten rays that feel the ground.
#include <array>

#include "envs/families/box2d/simulation.h"

namespace envring::stack {
namespace {

// The further setting `report` is the code of the env's own callback for rays.
class BipedalWalker final : public Simulation {
  static inline const Name kHull{"hull"}, kJoints{"joints"}, kLidar{"lidar"}, kScroll{"scroll"},
      kFraction{"fraction"}, kFrom{"p1"}, kTo{"p2"}, kReport{"ReportFixture"};
  static constexpr size_t kMotors = 4, kRays = 10;

 public:
  explicit BipedalWalker(const Subject& subject)
      : Simulation(subject, kHull, {1, 3}),
        report_(setting("report")),
        speeds_{constant("SPEED_HIP"), constant("SPEED_KNEE")},
        torque_(constant("MOTORS_TORQUE")),
        goal_((constant("TERRAIN_LENGTH") - constant("TERRAIN_GRASS")) * constant("TERRAIN_STEP")) {
    joints_.fill({setting("joint")});
    for (size_t i = 0; i < kRays; ++i) {
      const double angle = 1.5 * static_cast<double>(i) / 10;
      reaches_[i] = {envs::sine(angle) * constant("LIDAR_RANGE"),
                     envs::cosine(angle) * constant("LIDAR_RANGE")};
    }
  }

  Outcome step(nb::handle action) override {
    const nb::object before = get(kShaping);
    const std::optional<Numbers> motors = controls(action, kMotors);
    if (!motors || !(before.is_none() || PyFloat_CheckExact(before.ptr())) || !take_parts() ||
        !take_joints() || !has_its_own_rays()) {
      return step_in_python(action);
    }
    Tape::note(object(), action);
    // NumPy computes in the action's type.
    const auto typed = [&](double value) {
      return motors->is_float32() ? static_cast<float>(value) : value;
    };
    const auto effort = [&](size_t i) { return std::min(std::abs((*motors)[i]), 1.0); };
    for (size_t i = 0; i < kMotors; ++i) {
      const box2d::Address joint = joints_[i].address;
      library_.set_speed(joint, static_cast<float>(speeds_[i % 2] * sign_of((*motors)[i])));
      library_.set_torque(joint, static_cast<float>(typed(torque_) * effort(i)));
    }
    advance();

    const std::array<double, 24> state = observe();
    const double x = library_.position(trunk_.address).x;
    const double shaping = (130 * x / scale_) - (5 * std::abs(state[0]));
    set(kScroll, nb::float_(x - (width_ / 5)));
    set(kShaping, nb::float_(shaping));
    if (is_true(get(kIsOver)) || x < 0) return outcome_of(state, nb::int_(-100), true);
    double reward = before.is_none() ? 0 : typed(shaping - float_of(before));
    for (size_t i = 0; i < kMotors; ++i) {
      reward = typed(reward - typed(typed(0.00035 * torque_) * effort(i)));
    }
    return outcome_of(state, Numbers::make(motors->type, {}, [&](size_t) { return reward; }),
                      x > goal_);
  }

 private:
  nb::object idle_action() const override { return zeros(kMotors); }

  bool take_joints() {
    const nb::object joints = get(kJoints);
    for (size_t i = 0; i < kMotors; ++i) {
      if (!joints_[i].take(joints[i])) return false;
    }
    return true;
  }

  // Whether the rays use the env's own callback. Each reset makes a new class for them, so this
  // compares the callback's code.
  bool has_its_own_rays() const {
    const nb::object rays = get(kLidar);
    if (!PyList_CheckExact(rays.ptr()) || PyList_GET_SIZE(rays.ptr()) != kRays) return false;
    const nb::handle kind = nb::handle(PyList_GET_ITEM(rays.ptr(), 0)).type();
    for (const nb::handle ray : nb::borrow<nb::list>(rays)) {
      if (!ray.type().is(kind)) return false;
    }
    const nb::object report = nb::getattr(kind, kReport.ptr(), nb::none());
    return PyFunction_Check(report.ptr()) && PyFunction_GET_CODE(report.ptr()) == report_.ptr();
  }

  std::array<double, 24> observe() const {
    const Point velocity = exact(library_.velocity(trunk_.address));
    std::array<double, 24> state = {
        library_.angle(trunk_.address), 2.0 * library_.spin(trunk_.address) / fps_,
        0.3 * velocity.x * width_ / fps_, 0.3 * velocity.y * height_ / fps_};
    size_t next = 4;
    for (int i = 0; i < int{kMotors}; ++i) {
      const bool is_knee = i % 2 == 1;
      const double angle = library_.joint_angle(joints_[i].address);
      state[next++] = is_knee ? angle + 1 : angle;
      state[next++] = library_.joint_speed(joints_[i].address) / speeds_[i % 2];
      if (is_knee) state[next++] = touches(i / 2);
    }

    const box2d::Vector place = library_.position(trunk_.address);
    const nb::object position = attribute(trunk_.object, kPosition);
    const auto rays = nb::borrow<nb::list>(get(kLidar));
    for (size_t i = 0; i < kRays; ++i) {
      const Point end = {place.x + reaches_[i].x, place.y - reaches_[i].y};
      box2d::Ray ray(library_);
      library_.cast(world_.address, &ray, place,
                    {static_cast<float>(end.x), static_cast<float>(end.y)});
      const nb::object shown = rays[i];
      assign(shown, kFraction, nb::float_(state[next++] = ray.fraction));
      assign(shown, kFrom, position);
      assign(shown, kTo, (ray.has_hit ? exact(ray.end) : end).tuple());
    }
    return state;
  }

  nb::handle report_;
  std::array<double, 2> speeds_;  // of a hip and of a knee
  double torque_, goal_;
  std::array<Part, kMotors> joints_;
  std::array<Point, kRays> reaches_{};
};

ENVRING_LAYER(BipedalWalker);

}  // namespace
}  // namespace envring::stack
