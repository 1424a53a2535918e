// The classic-control envs as layers: where each keeps its state, and in which types.
#include "envs/stack/core.h"
#include "envs/stack/numbers.h"

namespace envring::stack {
namespace {

const Name kState("state"), kStepsBeyond("steps_beyond_terminated"), kLastTorque("last_u");

class Classic : public Core {
 public:
  explicit Classic(const Subject& subject)
      : Core(subject),
        fields_(value_of(env_.save())),
        state_(&field<double>("state"), fields_.get("state")->count) {}

  // Nothing is stored until the end, so Python can still take the whole step.
  Outcome step(nb::handle action) override {
    if (!env_.set_action(action) || !load(get(kState))) return step_in_python(action);
    env_.load(fields_);
    Outcome outcome = env_.step(object(), has_plain_reward());
    env_.save_into(fields_);
    const bool finite =
        std::ranges::all_of(state_, [](double value) { return std::isfinite(value); });
    if (!finite || !store(outcome)) return step_in_python(action);
    return outcome;
  }

 protected:
  virtual bool load(nb::handle state) { return load_array(state, false); }
  virtual bool store(Outcome& /*outcome*/) {
    set(kState, python::copy_array(ENVRING_FLOAT64, std::ssize(state_), {}, state_.data()));
    return true;
  }
  virtual bool has_plain_reward() const { return true; }

  bool load_array(nb::handle state, bool may_be_float32) {
    const std::optional<Numbers> given = Numbers::of(state);
    if (!given || given->shape.size() != 1 || given->size != state_.size()) return false;
    for (size_t i = 0; i < state_.size(); ++i) state_[i] = (*given)[i];
    if (may_be_float32) field<bool>("is_float32") = given->is_float32();
    return may_be_float32 || !given->is_float32();
  }
  template <class T>
  T& field(const char* name) const {
    return *static_cast<T*>(const_cast<void*>(fields_.get(name)->data));
  }

  envring_fields fields_;
  std::span<double> state_;

 private:
  void on_rebuilt() override { env_.save_into(fields_); }
};

class CartPole final : public Classic {
 public:
  using Classic::Classic;

 private:
  bool load(nb::handle state) override {
    field<bool>("has_fallen") = false;
    return get(kStepsBeyond).is_none() && Classic::load(state);
  }
  bool store(Outcome& outcome) override {
    if (!outcome.goes_on()) set(kStepsBeyond, nb::int_(0));
    return Classic::store(outcome);
  }
};

class Pendulum final : public Classic {
 public:
  using Classic::Classic;

 private:
  bool has_plain_reward() const override { return false; }
  bool store(Outcome& outcome) override {
    const auto type = field<bool>("is_float32_u") ? Scalar::Type::kFloat32 : Scalar::Type::kFloat64;
    set(kLastTorque, Numbers::make(type, {}, [&](size_t) { return field<double>("last_u"); }));
    return Classic::store(outcome);
  }
};

class Acrobot final : public Classic {
 public:
  using Classic::Classic;

 private:
  bool load(nb::handle state) override { return load_array(state, true); }
};

// After a step the Python env's state is a tuple, whose speed is an int at the wall.
class MountainCar final : public Classic {
 public:
  using Classic::Classic;

 private:
  bool load(nb::handle state) override {
    if (!PyTuple_CheckExact(state.ptr()) || PyTuple_GET_SIZE(state.ptr()) != 2)
      return Classic::load(state);
    const auto take = [&](int i) {
      return python::read_scalar(PyTuple_GET_ITEM(state.ptr(), i), &state_[i]) == ENVRING_FLOAT64;
    };
    return take(0) && take(1);
  }
  bool store(Outcome& /*outcome*/) override {
    if (state_[1] == 0) return false;
    set(kState, nb::make_tuple(python::make_scalar(ENVRING_FLOAT64, state_.data()),
                               python::make_scalar(ENVRING_FLOAT64, &state_[1])));
    return true;
  }
};

// The Python env's observation is its state array, and not a copy.
class MountainCarContinuous final : public Classic {
 public:
  using Classic::Classic;

 private:
  bool load(nb::handle state) override { return load_array(state, true); }
  bool store(Outcome& outcome) override {
    set(kState, outcome.observation);
    return true;
  }
};

ENVRING_LAYER(Acrobot);
ENVRING_LAYER(CartPole);
ENVRING_LAYER(MountainCar);
ENVRING_LAYER(MountainCarContinuous);
ENVRING_LAYER(Pendulum);

}  // namespace
}  // namespace envring::stack
