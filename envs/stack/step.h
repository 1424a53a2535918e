// What stands for the step() of one known Python object: envring._stack.Step.
//
// It runs the object's native layer while all is as it was when Python recognised the object. After
// a change it has Python look again, and runs the class's own step() for as long as that refuses.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "envs/stack/layer.h"

namespace envring::stack {

class Step {
 public:
  // `below` is the Step of object.env, or None. `helpers` is envring._envs.fusing.
  Step(nb::object object, nb::object below, nb::object helpers);

  // Each of `watches` is a class, a closure's cell, or a dict and a key. The number of the object's
  // attributes is always watched, since a new one may hide a method.
  void configure(const std::string& layer, nb::object settings, const nb::list& watches);
  void drop();
  // Whether the layer would run now. It does not ask Python to look again.
  bool is_current();
  // While this process is sealed, no code but that of known classes runs in it. So a Step that was
  // current once need not look again.
  static bool is_sealed() { return seal_ != 0; }
  static void seal(bool sealed) { seal_ = sealed ? ++seals_ : 0; }

  nb::handle object() const { return object_; }
  nb::handle dict() const { return dict_; }
  nb::object below() const { return below_; }
  nb::object helper(const char* name) const { return helpers_.attr(name); }
  Outcome step_below(nb::handle action);
  Outcome in_python(nb::handle action) const;

  static PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords);
  static int traverse(PyObject* self, visitproc visit, void* arg);

 private:
  struct Watch {
    bool holds() const;
    PyObject* holder;
    PyObject* key;
    PyObject* value;
    unsigned version;  // of a class
    mutable Py_ssize_t place;
  };

  Outcome run(nb::handle action);
  bool is_ready();
  // Whether the object has a `step` of its own that is not this.
  bool is_hidden() const;

  static inline uint64_t seals_ = 0, seal_ = 0;
  uint64_t current_under_ = 0;  // the seal under which it was last found current
  nb::object object_, dict_, below_, helpers_;
  Step* below_step_ = nullptr;
  nb::object kept_;  // a list that owns the layer, and all that it and the watches have borrowed
  Layer* layer_ = nullptr;
  std::vector<Watch> watches_;
  Py_ssize_t attributes_ = 0;
  Py_ssize_t env_place_ = 0;
  bool had_own_step_ = false;
  // Looking again costs as much as many steps, so an object that keeps changing waits ever longer.
  uint64_t steps_ = 0;
  uint64_t next_look_ = 0;
  uint64_t patience_ = 0;
};

}  // namespace envring::stack
