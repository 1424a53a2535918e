#include "envs/stack/switch.h"

#include "envs/stack/step.h"

namespace envring::stack {
namespace {

template <class Body>
PyObject* as_slot(const Body& body) {
  try {
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace

// Not for a subclass's object, whose own step() may be what asks.
Step* Switch::step_of(PyObject* object) const {
  return nb::handle(object).type().is(class_) ? Step::of(object) : nullptr;
}

nb::object Switch::inherited(nb::handle bound) const {
  return nb::handle(reinterpret_cast<PyObject*>(&PySuper_Type))(class_, bound).attr("step");
}

nb::object Switch::function() const { return own_.is_none() ? inherited(class_) : own_; }

PyObject* Switch::get(PyObject* self, PyObject* object, PyObject* type) {
  const Switch& it = *nb::inst_ptr<Switch>(self);
  return as_slot([&] {
    if (object != nullptr && it.step_of(object) != nullptr)
      return checked(PyMethod_New(self, object));
    if (it.own_.is_none()) return it.inherited(object != nullptr ? object : type);
    return object != nullptr ? checked(PyMethod_New(it.own_.ptr(), object)) : it.own_;
  });
}

PyObject* Switch::call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const Switch& it = *nb::inst_ptr<Switch>(self);
  return as_slot([&] {
    const bool usual = PyTuple_GET_SIZE(arguments) == 2 && keywords == nullptr;
    Step* step = usual ? it.step_of(PyTuple_GET_ITEM(arguments, 0)) : nullptr;
    if (step == nullptr || !step->is_ready())
      return checked(PyObject_Call(it.function().ptr(), arguments, keywords));
    return step->run(PyTuple_GET_ITEM(arguments, 1)).whole();
  });
}

}  // namespace envring::stack
