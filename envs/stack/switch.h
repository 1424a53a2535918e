// What takes the place of `step` in a known class: envring._stack.Switch.
//
// For an object that has a Step, it is a method that runs that. For any other, and on the class
// itself, it gives the class's own function. It is not an attribute of the objects, since users
// copy those from one object to another.
#pragma once

#include <utility>

#include "envs/stack/layer.h"

namespace envring::stack {

class Switch {
 public:
  // `own` is the function that it replaces in the class's __dict__, or None if the class inherits
  // it.
  Switch(nb::object cls, nb::object own) : class_(std::move(cls)), own_(std::move(own)) {}

  nb::object own() const { return own_; }
  nb::object function() const;

  static PyObject* get(PyObject* self, PyObject* object, PyObject* type);
  static PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords);

 private:
  Step* step_of(PyObject* object) const;
  // super(class, bound).step
  nb::object inherited(nb::handle bound) const;

  nb::object class_, own_;
};

}  // namespace envring::stack
