// What a Python env lends to the native env that steps in its place. Each kwarg holds an address,
// as its bytes:
//
//   mujoco.model    its mjModel
//   mujoco.data     its mjData. Without one, the native env makes its own.
//   mujoco.binding  a Binding. Without one, the native env calls mj_step() itself.
#pragma once

#include <cstdint>
#include <cstring>

#include "envring/env.hpp"

namespace envring::envs {

// MuJoCo's Python binding, which owns its errors, warnings and callbacks.
class Binding {
 public:
  virtual ~Binding() = default;
  // Calls mj_step(). False if that raised.
  virtual bool advance(int sub_steps) const = 0;
  // Whether no other code runs between the env's steps. If so, the env skips the contact forces
  // unless it reads them itself, and whoever lets other code run must first compute them.
  virtual bool is_sealed() const = 0;
};

// Null if the kwarg is absent.
inline void* lent(const env::Fields& kwargs, const char* name) {
  const envring_field* field = kwargs.find(name);
  void* address = nullptr;
  if (field != nullptr && field->type == ENVRING_UINT8 && field->count == sizeof address) {
    std::memcpy(static_cast<void*>(&address), field->data, field->count);
  }
  return address;
}

// The deleter of what is lent.
inline void leave_to_lender(void* /*lent*/) {}

}  // namespace envring::envs
