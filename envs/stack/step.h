// What stands for the step() of one known Python object: envring._stack.Step.
//
// It runs the object's native layer while all is as it was when Python recognised the object. After
// a change it has Python look again, and the class's own step() runs for as long as that refuses.
// The object's class finds it for as long as it lives: see envring._envs.stack.switches.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "envs/stack/layer.h"

namespace envring::stack {

class Step {
 public:
  // `below` is the Step of object.env, or None. `helpers` is envring._envs.stack.fusing.
  Step(nb::handle self, nb::object object, nb::object below, nb::object helpers);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  // Runs the object's newest Step, or returns NotImplemented if the class's own step() must run.
  static nb::object try_step(nb::handle object, nb::handle action);
  // As try_step(), for another method of the layer.
  template <class... Arguments>
  static nb::object try_other(nb::handle object, nb::object (Layer::*method)(Arguments...),
                              Arguments... arguments) {
    Step* step = of(object.ptr());
    if (step == nullptr || !step->is_ready()) return nb::borrow(Py_NotImplemented);
    const nb::object kept = step->kept_;
    const nb::object result = (step->layer_->*method)(arguments...);
    return result ? result : nb::borrow(Py_NotImplemented);
  }

  // Each of `watches` is a class, a function, a closure's cell, or a dict and a key. The first is
  // the object's class. Which attributes it has is watched too, since a new one may hide a method.
  void configure(const std::string& layer, nb::object settings, const nb::list& watches);
  void drop();
  // Whether the layer fits the object.
  bool is_current();

  // While this process is sealed, no code but that of known classes runs in it. So a Step that was
  // current once need not look again, and a layer may put off what only other code could see. Each
  // call of seal() has the layers settle() what they have put off.
  static void seal(bool sealed);
  static bool is_sealed() { return seal_ != 0; }
  // As is_sealed(), for a layer that then needs its settle() called.
  static bool may_put_off() { return has_put_off_ = is_sealed(); }

  nb::handle object() const { return object_; }
  nb::handle dict() const { return dict_; }
  nb::object helper(const char* name) const { return helpers_.attr(name); }
  Outcome step_below(nb::handle action);
  // The class's own step(). With `below`, the layers under it have stepped and given that.
  Outcome in_python(nb::handle action, const Outcome* below = nullptr);

  static int traverse(PyObject* self, visitproc visit, void* arg);

 private:
  struct Watch {
    bool holds() const;
    PyObject* holder;
    PyObject* key;
    PyObject* value;
    unsigned version;  // the version tag, if the holder is a class
    mutable Py_ssize_t place;
  };

  static Step* of(PyObject* object);
  // is_current(), if need be after having Python look again.
  bool is_ready();
  Outcome run(nb::handle action);
  bool has_the_same_attributes() const;

  static inline uint64_t seals_ = 0, seal_ = 0;
  static inline bool has_put_off_ = false;
  uint64_t current_under_ = 0;  // the seal under which the Step was last found current
  nb::handle self_;
  nb::object object_, dict_, below_, helpers_;
  Step* below_step_ = nullptr;
  nb::object kept_;  // a list that owns the layer, and all that it and the watches have borrowed
  Layer* layer_ = nullptr;
  std::vector<Watch> watches_;
  Py_ssize_t attributes_ = 0;
  Py_ssize_t last_place_ = 0;  // where the object's newest attribute is in its __dict__
  PyObject* last_key_ = nullptr;
  bool is_in_python_ = false;
  Py_ssize_t env_place_ = 0;
  // Looking again costs as much as many steps, so an object that keeps changing waits ever longer.
  uint64_t steps_ = 0;
  uint64_t next_look_ = 0;
  uint64_t patience_ = 0;
};

}  // namespace envring::stack
