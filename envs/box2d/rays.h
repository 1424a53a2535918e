// Casts rays in a b2World of the installed Box2D 2.3, with no call back into Python.
#pragma once

#include <cstdint>
#include <cstring>

#include "envs/stack/layer.h"

namespace envring::stack {

// It has the virtual functions of b2RayCastCallback, in their order.
class Ray {
 public:
  struct Vector {
    float x, y;
  };
  // b2World::RayCast
  using Cast = void (*)(const void* world, Ray* callback, const Vector& from, const Vector& to);

  // `filter_offset` is where a b2Fixture has its b2Filter, which begins with the category.
  explicit Ray(size_t filter_offset) : filter_offset_(filter_offset) {}
  Ray(const Ray&) = delete;
  Ray& operator=(const Ray&) = delete;
  virtual ~Ray() = default;

  // Keeps the nearest fixture of the ground's category.
  virtual float report(const char* fixture, const Vector& at, const Vector& /*normal*/,
                       float share) {
    uint16_t category = 0;
    std::memcpy(&category, fixture + filter_offset_, sizeof category);
    if ((category & 1) == 0) return -1;
    has_hit = true;
    end = at;
    return fraction = share;
  }

  void cast(Cast function, const void* world, Vector from, Vector to) {
    try {
      function(world, this, from, to);
    } catch (...) {  // a failed assertion of Box2D's, which has set Python's error
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      throw;
    }
  }

  bool has_hit = false;
  Vector end{};
  float fraction = 1;

 private:
  size_t filter_offset_;
};

}  // namespace envring::stack
