// FrozenLake, CliffWalking and Taxi as a layer. It reads the env's own table `P` in each step.
#include <cstring>

#include "envs/stack/numbers.h"
#include "envs/stack/stream.h"

namespace envring::stack {
namespace {

// Its setting `first_chance` is the "prob" in the info of a reset.
class Table : public Layer {
  static inline const Name kTable{"P"}, kLastAction{"lastaction"}, kStarts{"initial_state_distrib"},
      kChance{"prob"};

 public:
  explicit Table(const Subject& subject) : Layer(subject), first_chance_(setting("first_chance")) {}

  Outcome step(nb::handle action) override {
    if (!stream_.attach(get(kGenerator)) || get(kState).is_none()) return step_in_python(action);
    const nb::object ways = get(kTable)[get(kState)][action];
    if (!PyList_CheckExact(ways.ptr()) || PyList_GET_SIZE(ways.ptr()) == 0) {
      return step_in_python(action);
    }
    const auto part = [&](size_t way, int i) {
      return nb::borrow(PyTuple_GET_ITEM(PyList_GET_ITEM(ways.ptr(), way), i));
    };
    const size_t count = PyList_GET_SIZE(ways.ptr());
    for (size_t way = 0; way < count; ++way) {
      PyObject* four = PyList_GET_ITEM(ways.ptr(), way);
      if (!PyTuple_CheckExact(four) || PyTuple_GET_SIZE(four) != 4 || !double_in(part(way, 0)) ||
          !is_state(part(way, 1))) {
        return step_in_python(action);
      }
    }
    const size_t way = draw(count, [&](size_t i) { return float_of(part(i, 0)); });
    Outcome outcome{checked(PyNumber_Long(part(way, 1).ptr())), part(way, 2), part(way, 3),
                    nb::bool_(false), info_for(part(way, 0), part(way, 1))};
    move_to(part(way, 1), action);
    return outcome;
  }

  nb::object reset() override {
    const std::optional<Numbers> starts = Numbers::of(get(kStarts));
    if (!starts || starts->is_float32() || starts->shape.size() != 1 ||
        !is_state(nb::int_(starts->size - 1)) || !stream_.attach(get(kGenerator))) {
      return {};
    }
    const auto start =
        static_cast<int64_t>(draw(starts->size, [&](size_t i) { return (*starts)[i]; }));
    move_to(python::make_scalar(ENVRING_INT64, &start), nb::none());
    return nb::make_tuple(start, info_for(first_chance_, get(kState)));
  }

 protected:
  static inline const Name kState{"s"};

  virtual bool is_state(nb::handle state) const { return int64_in(state).has_value(); }
  virtual nb::object info_for(nb::handle chance, nb::handle /*state*/) const {
    nb::dict info;
    Attributes(info).set(kChance, chance);
    return info;
  }

 private:
  // Draws the first index whose running sum of chances passes a random number, or else index 0.
  template <class Chance>
  size_t draw(size_t count, const Chance& chance) const {
    const double drawn = stream_.random();
    double sum = 0;
    for (size_t i = 0; i < count; ++i) {
      sum += chance(i);
      if (sum > drawn) return i;
    }
    return 0;
  }

  void move_to(nb::handle state, nb::handle action) const {
    set(kState, state);
    set(kLastAction, action);
  }

  nb::handle first_chance_;
  Stream stream_;
};

// Further settings: the `masks` of all states, and copies of the `desc` and the `locs` that they
// follow from.
class Taxi final : public Table {
  static inline const Name kMask{"action_mask"}, kMap{"desc"}, kStops{"locs"},
      kIsFickle{"fickle_passenger"}, kMayChange{"fickle_step"}, kFacing{"taxi_orientation"};
  static constexpr int64_t kStates = 500, kActions = 6;

 public:
  explicit Taxi(const Subject& subject)
      : Table(subject),
        masks_(nb::borrow(setting("masks"))),
        map_(setting("desc")),
        stops_(setting("locs")) {}

  bool is_current() override {
    PyArrayObject* map = python::as_array(get(kMap).ptr());
    return map != nullptr && PyArray_ISCARRAY_RO(map) &&
           PyArray_NBYTES(map) == PyBytes_GET_SIZE(map_.ptr()) &&
           std::memcmp(PyArray_DATA(map), PyBytes_AS_STRING(map_.ptr()), PyArray_NBYTES(map)) ==
               0 &&
           get(kStops).type().is(stops_.type()) && get(kStops).equal(stops_);
  }

  // A fickle passenger in the taxi may change the destination once, which is left to Python.
  Outcome step(nb::handle action) override {
    const std::optional<size_t> state = choice_in(get(kState), kStates);
    const bool may_change = state && *state / 4 % 5 == 4 && is_true(get(kMayChange));
    return !state || may_change ? step_in_python(action) : Table::step(action);
  }

  nb::object reset() override {
    const nb::object is_fickle = get(kIsFickle);
    nb::object result = is_true(is_fickle) ? nb::object() : Table::reset();
    if (result) {
      if (!is_fickle.is_none()) set(kMayChange, is_fickle);  // an older Taxi lacks this attribute
      set(kFacing, nb::int_(0));
    }
    return result;
  }

 private:
  bool is_state(nb::handle state) const override { return choice_in(state, kStates).has_value(); }
  nb::object info_for(nb::handle chance, nb::handle state) const override {
    nb::object info = Table::info_for(chance, state);
    const char* mask = python::data_of(masks_) + (kActions * int64_in(state).value_or(0));
    Attributes(info).set(kMask, python::copy_array(ENVRING_INT8, kActions, {}, mask));
    return info;
  }

  nb::object masks_;
  nb::handle map_, stops_;
};

ENVRING_LAYER(Table);
ENVRING_LAYER(Taxi);

}  // namespace
}  // namespace envring::stack
