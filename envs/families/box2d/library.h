// The parts of the installed Box2D 2.3 that a step uses, without its Python binding.
//
// envring._envs.families.box2d.library finds the functions, and where the members are. Nothing of
// Box2D is compiled in.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "envs/stack/layer.h"

namespace envring::stack::box2d {

struct Vector {
  float x, y;
};

// The address of the C++ object behind one of the binding's Python objects.
using Address = char*;
inline Address address_of(nb::handle object) {
  static const Name pointer("this");
  const nb::object number = checked(PyNumber_Long(attribute(object, pointer).ptr()));
  return static_cast<Address>(PyLong_AsVoidPtr(number.ptr()));
}

template <class T>
class Member {
 public:
  Member(nb::handle found, const char* name) : offset_(nb::cast<size_t>(found[name])) {}
  T operator()(const char* object) const {
    T value{};
    std::memcpy(static_cast<void*>(&value), object + offset_,
                sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    return value;
  }

 private:
  size_t offset_;
};

template <class Result, class... Arguments>
class Method {
 public:
  Method(nb::handle found, const char* name)
      : function_(reinterpret_cast<Function>(PyLong_AsVoidPtr(nb::object(found[name]).ptr()))) {}
  Result operator()(Address object, Arguments... arguments) const {
    try {
      return function_(object, arguments...);
    } catch (...) {  // a failed assertion of Box2D's, or a callback, has set Python's error
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      throw;
    }
  }

 private:
  using Function = Result (*)(Address, Arguments...);
  Function function_;
};

class Ray;

struct Library {
  nb::handle found;
  Member<Vector> position{found, "position"}, velocity{found, "velocity"};  // of a body
  Member<float> angle{found, "angle"}, spin{found, "spin"};
  Member<Address> body{found, "body"};  // of a fixture
  Member<uint16_t> category{found, "category"};
  Member<Address> first_fixture{found, "first_fixture"};  // of a contact
  Member<Address> second_fixture{found, "second_fixture"};

  Method<void, float, int32_t, int32_t> step{found, "step"};  // of a world
  Method<void, void*> listen{found, "listen"};
  Method<void, Ray*, const Vector&, const Vector&> cast{found, "cast"};
  Method<void, float> set_speed{found, "set_speed"}, set_torque{found, "set_torque"};  // of a joint
  Method<float> joint_angle{found, "joint_angle"}, joint_speed{found, "joint_speed"};
};

// Finds the nearest fixture of the ground's category. It has the virtual functions of
// b2RayCastCallback, in their order.
class Ray {
 public:
  explicit Ray(const Library& library) : library_(library) {}
  Ray(const Ray&) = delete;
  Ray& operator=(const Ray&) = delete;
  virtual ~Ray() = default;

  virtual float report(Address fixture, const Vector& at, const Vector& /*normal*/, float share) {
    if ((library_.category(fixture) & 1) == 0) return -1;
    has_hit = true;
    end = at;
    return fraction = share;
  }

  bool has_hit = false;
  Vector end{};
  float fraction = 1;

 private:
  const Library& library_;
};

// Takes the place of a world's listener for as long as it lives. It has the virtual functions of
// b2ContactListener, in their order.
class Listener {
 public:
  // Called for each of the two bodies of a contact.
  using OnTouch = std::function<void(Address body, bool begins)>;

  Listener(const Library& library, Address world, Address replaced, OnTouch on_touch)
      : library_(library), world_(world), replaced_(replaced), on_touch_(std::move(on_touch)) {
    library_.listen(world_, this);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() { library_.listen(world_, replaced_); }  // NOLINT(bugprone-exception-escape)

  virtual void begin(Address contact) { tell(contact, true); }
  virtual void end(Address contact) { tell(contact, false); }
  virtual void before_solving(Address /*contact*/, Address /*manifold*/) {}
  virtual void after_solving(Address /*contact*/, Address /*impulse*/) {}

 private:
  void tell(Address contact, bool begins) const {
    on_touch_(library_.body(library_.first_fixture(contact)), begins);
    on_touch_(library_.body(library_.second_fixture(contact)), begins);
  }

  const Library& library_;
  Address world_, replaced_;
  OnTouch on_touch_;
};

}  // namespace envring::stack::box2d
