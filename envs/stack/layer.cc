#include "envs/stack/layer.h"

#include <stdexcept>

#include "envs/stack/numbers.h"
#include "envs/stack/step.h"

namespace envring::stack {
namespace {

const Name kObservationMethod("observation");

bool is_false(nb::handle flag) {
  return flag.ptr() == Py_False || flag.ptr() == PyArrayScalar_False;
}

}  // namespace

PyObject* search(PyObject* dict, PyObject* key, Py_ssize_t& place) {
  PyObject* found = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0; place = next, PyDict_Next(dict, &next, &found, &value) != 0;) {
    if (found == key) return value;
  }
  return PyDict_GetItemWithError(dict, key);  // an equal key may be another object
}

nb::object Outcome::whole() const {
  if (packed) return packed;
  const nb::object seen = picture ? picture->develop() : observation;
  return checked(
      PyTuple_Pack(5, seen.ptr(), reward.ptr(), terminated.ptr(), truncated.ptr(), info.ptr()));
}

bool Outcome::goes_on() const { return is_false(terminated) && is_false(truncated); }

Layer::Layer(const Subject& subject)
    : Attributes(subject.step.dict()), step_(subject.step), settings_(subject.settings) {}

nb::handle Layer::object() const { return step_.object(); }

Outcome Layer::pass_below(nb::handle action) const { return step_.step_below(action); }

Outcome Layer::step_below(nb::handle action) const {
  Outcome outcome = step_below_blindly(action);
  outcome.develop();
  return outcome;
}

Outcome Layer::step_below_blindly(nb::handle action) const {
  Outcome outcome = pass_below(action);
  if (!outcome.packed) return outcome;
  nb::object five = outcome.packed;
  if (!PyTuple_CheckExact(five.ptr()) || PyTuple_GET_SIZE(five.ptr()) != 5) {
    five = step_.helper("unpack")(five);
  }
  const auto item = [&](int i) { return nb::borrow(PyTuple_GET_ITEM(five.ptr(), i)); };
  return {item(0), item(1), item(2), item(3), item(4)};
}

Outcome Layer::step_in_python(nb::handle action) const { return step_.in_python(action); }

Outcome Layer::finish_in_python(nb::handle action, const Outcome& below) const {
  return step_.in_python(action, &below);
}

void Layer::count(const Name& name) const {
  set(name, checked(PyNumber_InPlaceAdd(get(name).ptr(), nb::int_(1).ptr())));
}

Outcome ObservationLayer::step(nb::handle action) {
  Outcome outcome = step_below(action);
  nb::object ours = observe(outcome.observation);
  outcome.observation =
      ours ? std::move(ours) : call_method(kObservationMethod, outcome.observation);
  return outcome;
}

Registration::Make Registration::find(const std::string& name) {
  for (const Registration* one = last; one != nullptr; one = one->next_) {
    if (name == one->name_) return one->make_;
  }
  throw std::invalid_argument("there is no native layer called " + name);
}

}  // namespace envring::stack
