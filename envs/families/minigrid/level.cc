// MiniGridEnv's step() and gen_obs(), under any subclass. The objects on the grid answer in Python.
#include "envs/families/minigrid/view.h"
#include "envs/stack/numbers.h"

namespace envring::stack::minigrid {
namespace {

// Its settings are globals of MiniGrid's.
class MiniGrid final : public Layer {
  static inline const Name kHeading{"agent_dir"}, kPosition{"agent_pos"}, kHeld{"carrying"},
      kActions{"actions"}, kSteps{"step_count"}, kMostSteps{"max_steps"}, kMode{"render_mode"},
      kBoard{"grid"}, kWhere{"cur_pos"}, kType{"type"}, kStep{"step"}, kSet{"set"},
      kCanOverlap{"can_overlap"}, kCanPickUp{"can_pickup"}, kToggle{"toggle"}, kReward{"_reward"},
      kObserve{"gen_obs"}, kRender{"render"}, kGoal{"goal"}, kLava{"lava"}, kHuman{"human"};
  enum Action : uint8_t { kLeft, kRight, kForward, kPickUp, kDrop, kSwitch, kDone, kActionCount };

 public:
  explicit MiniGrid(const Subject& subject)
      : Layer(subject),
        grid_class_(setting("Grid")),
        wall_class_(setting("Wall")),
        indices_(setting("OBJECT_TO_IDX")),
        actions_(setting("Actions")),
        vectors_(setting("DIR_TO_VEC")) {}

  Outcome step(nb::handle action) override { return {.packed = call_method(kStep, action)}; }

  nb::object base_observe() override {
    const std::optional<Scene> scene = Scene::of(*this, grid_class_);
    return scene ? observe(object(), *this, *scene, wall_class_, indices_) : nb::object();
  }

  nb::object base_step(nb::handle action) override {
    const std::optional<size_t> choice = choice_in(action, kActionCount);
    const std::optional<Scene> scene = Scene::of(*this, grid_class_);
    if (!choice || !scene || !get(kActions).is(actions_) || !integer_in(get(kSteps))) return {};
    const nb::object vector = vectors_[scene->direction];
    PyArrayObject* array = python::as_array(vector.ptr());
    if (array == nullptr || python::type_of(PyArray_DESCR(array)) != ENVRING_INT64 ||
        !PyArray_ISCARRAY_RO(array) || !python::has_shape(array, std::array<uint64_t, 1>{2})) {
      return {};
    }
    const auto* ahead = python::data_of<int64_t>(vector);
    const std::array front = {scene->x + ahead[0], scene->y + ahead[1]};
    const nb::object cell = scene->at(front[0], front[1]);
    if (!cell) return {};

    assign(object(), kSteps, own(kSteps) + nb::int_(1));
    Outcome outcome{.reward = nb::int_(0), .terminated = nb::bool_(false), .info = nb::dict()};
    if (*choice <= kRight) {
      const auto turned = static_cast<int64_t>((scene->direction + (*choice == kLeft ? 3 : 1)) % 4);
      const bool is_plain = PyLong_CheckExact(get(kHeading).ptr());
      assign(object(), kHeading, is_plain ? nb::int_(turned) : number(turned));
    } else if (*choice == kForward) {
      advance(cell, front, outcome);
    } else {
      handle(static_cast<Action>(*choice), cell, front);
    }
    outcome.truncated = nb::bool_(own(kSteps) >= own(kMostSteps));
    if (own(kMode).equal(nb::handle(kHuman.ptr()))) call(object(), kRender);
    outcome.observation = call(object(), kObserve);
    return outcome.whole();
  }

 private:
  using Place = std::array<int64_t, 2>;

  static nb::object number(int64_t value) { return python::make_scalar(ENVRING_INT64, &value); }
  static nb::object array_of(const Place& place) {
    return python::copy_array(ENVRING_INT64, 2, {}, place.data());
  }
  nb::object own(const Name& name) const { return attribute(object(), name); }

  void advance(const nb::object& cell, const Place& front, Outcome& outcome) const {
    if (cell.is_none() || is_true(call(cell, kCanOverlap)))
      assign(object(), kPosition, nb::make_tuple(number(front[0]), number(front[1])));
    if (cell.is_none()) return;
    if (attribute(cell, kType).equal(nb::handle(kGoal.ptr()))) {
      outcome.terminated = nb::bool_(true);
      outcome.reward = call(object(), kReward);
    }
    if (attribute(cell, kType).equal(nb::handle(kLava.ptr()))) outcome.terminated = nb::bool_(true);
  }

  void handle(Action action, const nb::object& cell, const Place& front) const {
    const auto put = [&](const nb::object& thing) {
      call(own(kBoard), kSet, number(front[0]), number(front[1]), thing);
    };
    if (action == kPickUp && is_true(cell) && is_true(call(cell, kCanPickUp)) &&
        own(kHeld).is_none()) {
      assign(object(), kHeld, cell);
      assign(own(kHeld), kWhere, array_of({-1, -1}));
      put(nb::none());
    } else if (action == kDrop && !is_true(cell) && is_true(own(kHeld))) {
      put(own(kHeld));
      assign(own(kHeld), kWhere, array_of(front));
      assign(object(), kHeld, nb::none());
    } else if (action == kSwitch && is_true(cell)) {
      call(cell, kToggle, object(), array_of(front));
    }
  }

  nb::handle grid_class_, wall_class_, indices_, actions_, vectors_;
};

ENVRING_LAYER(MiniGrid);

}  // namespace
}  // namespace envring::stack::minigrid
