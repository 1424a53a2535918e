// A native layer of a stack: the step() of one Python object that we know, in C++.
//
// A layer keeps no state. It reads the object's attributes in each step and writes them back, so
// Python code may look at them or change them at any time. It covers the usual step only, and hands
// all else to the class's own Python: odd types, an episode's end, and whatever NumPy would warn
// of.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "envs/stack/picture.h"
#include "shared/python/numpy_api.h"

namespace envring::stack {

namespace nb = nanobind;
using python::checked;

class Step;

// The value of a text key, borrowed, or null. `place` remembers where in the dict it was, which
// saves the search the next time.
PyObject* search(PyObject* dict, PyObject* key, Py_ssize_t& place);
inline PyObject* find(PyObject* dict, PyObject* key, Py_ssize_t& place) {
  Py_ssize_t next = place;
  PyObject* found = nullptr;
  PyObject* value = nullptr;
  return PyDict_Next(dict, &next, &found, &value) != 0 && found == key ? value
                                                                       : search(dict, key, place);
}

// An attribute's name, as a text that is made once and never freed.
class Name {
 public:
  constexpr explicit Name(const char* text) noexcept : text_(text) {}
  PyObject* ptr() const {
    if (object_ == nullptr) object_ = checked(PyUnicode_InternFromString(text_)).release().ptr();
    return object_;
  }
  PyObject* in(nb::handle dict) const { return find(dict.ptr(), ptr(), place_); }

 private:
  const char* text_;
  mutable PyObject* object_ = nullptr;
  mutable Py_ssize_t place_ = 0;  // the same in all objects of a class
};

// The attributes of an object, straight from its __dict__.
class Attributes {
 public:
  explicit Attributes(nb::handle dict) : dict_(dict) {}
  // The attribute, or None if it is missing.
  nb::object get(const Name& name) const {
    PyObject* value = name.in(dict_);
    return nb::borrow(value != nullptr ? value : Py_None);
  }
  void set(const Name& name, nb::handle value) const {
    checked(PyDict_SetItem(dict_.ptr(), name.ptr(), value.ptr()));
  }

 private:
  nb::handle dict_;
};

inline nb::object attribute(nb::handle object, const Name& name) {
  return checked(PyObject_GetAttr(object.ptr(), name.ptr()));
}

inline void assign(nb::handle object, const Name& name, nb::handle value) {
  checked(PyObject_SetAttr(object.ptr(), name.ptr(), value.ptr()));
}

// object.name(*arguments)
template <class... Arguments>
nb::object call(nb::handle object, const Name& name, const Arguments&... arguments) {
  const std::array all = {object.ptr(), arguments.ptr()...};
  return checked(PyObject_VectorcallMethod(name.ptr(), all.data(), all.size(), nullptr));
}

inline bool is_true(nb::handle object) {
  const int truth = PyObject_IsTrue(object.ptr());
  checked(truth);
  return truth != 0;
}

// What a step returns.
struct Outcome {
  nb::object whole() const;
  // Makes the observation, if it is still a picture.
  void develop() {
    if (picture) observation = std::exchange(picture, {})->develop();
  }
  // Whether both flags are a bool's False. If not, the episode has ended or they are of odd types.
  bool goes_on() const;

  nb::object observation, reward, terminated, truncated, info;
  nb::object packed;  // Python's result tuple in place of the fields above, until a layer looks
  std::shared_ptr<Picture> picture;  // in place of the observation
};

class Layer : protected Attributes {
 public:
  // `settings` comes from the Python code that recognised the object, and outlives the layer.
  struct Subject {
    Step& step;
    nb::handle settings;
  };

  explicit Layer(const Subject& subject);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  virtual Outcome step(nb::handle action) = 0;
  // reset() with no seed and no options. Empty, with nothing changed, to leave it to the class.
  virtual nb::object reset() { return {}; }
  // Likewise for the methods of a base class: see Part in envring._envs.stack.recognition.
  virtual nb::object base_step(nb::handle /*action*/) { return {}; }
  virtual nb::object base_observe() { return {}; }
  // Writes what the layer has put off while the process was sealed.
  virtual void settle() {}
  // Whether the layer still fits the object. The watches of step.h cover most layers.
  virtual bool is_current() { return true; }

 protected:
  nb::handle object() const;
  // One of the layer's settings, as a borrowed reference.
  nb::handle setting(const char* name) const { return nb::object(settings_[name]).ptr(); }
  bool flag(const char* name) const { return is_true(setting(name)); }

  // Calls self.env.step(action), and returns its result as it is or taken apart.
  Outcome pass_below(nb::handle action) const;
  Outcome step_below(nb::handle action) const;
  // Steps the layers below, for a layer that need not see the observation, which may stay a
  // picture.
  Outcome step_below_blindly(nb::handle action) const;
  // The class's own step().
  Outcome step_in_python(nb::handle action) const;
  // As step_in_python(), once the layers below have stepped and given `below`.
  Outcome finish_in_python(nb::handle action, const Outcome& below) const;
  nb::object call_method(const Name& name, nb::handle argument) const {
    return call(object(), name, argument);
  }
  // self.name += 1
  void count(const Name& name) const;

 private:
  Step& step_;
  nb::handle settings_;
};

// A layer of Gymnasium's ObservationWrapper.
class ObservationLayer : public Layer {
 public:
  using Layer::Layer;
  Outcome step(nb::handle action) override;

 protected:
  // The new observation. Empty, with nothing changed, to leave it to the object's observation().
  virtual nb::object observe(nb::handle observation) = 0;
};

// Each layer's file has one of these, with the name by which Python asks for it.
class Registration {
 public:
  using Make = std::unique_ptr<Layer> (*)(const Layer::Subject&);

  template <class Kind>
  static std::unique_ptr<Layer> make(const Layer::Subject& subject) {
    return std::make_unique<Kind>(subject);
  }
  Registration(const char* name, Make maker) noexcept
      : name_(name), make_(maker), next_(std::exchange(last, this)) {}
  // The factory of the layer with that name. Throws std::invalid_argument.
  static Make find(const std::string& name);

 private:
  static inline const Registration* last = nullptr;
  const char* name_;
  Make make_;
  const Registration* next_;
};

#define ENVRING_LAYER(Kind) const Registration k##Kind##Layer(#Kind, Registration::make<Kind>)

}  // namespace envring::stack
