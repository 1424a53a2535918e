// A Python env's own mjModel and mjData, lent to the native env that steps in its place.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "envring/env.hpp"

namespace envring::envs {

struct Loan {
  // The kwarg that holds a loan's address, as its bytes.
  static constexpr const char* kKwarg = "mujoco.loan";

  static const Loan* in(const env::Fields& kwargs) {
    const envring_field* field = kwargs.find(kKwarg);
    if (field == nullptr || field->type != ENVRING_UINT8 || field->count != sizeof(uintptr_t)) {
      return nullptr;
    }
    const Loan* loan = nullptr;
    std::memcpy(static_cast<void*>(&loan), field->data, field->count);
    return loan;
  }
  // A deleter that frees nothing, for lent objects.
  static void keep(void* /*lent*/) {}

  void* model = nullptr;
  void* data = nullptr;
  // Calls mj_step() through MuJoCo's Python binding, which owns its errors, warnings and callbacks.
  // False if that raised.
  std::function<bool(int sub_steps)> advance;
  // Whether no other code runs between the env's steps. If so, the env skips the contact forces
  // unless it reads them itself, and whoever lets other code run must first compute them.
  bool (*is_sealed)() = nullptr;
};

}  // namespace envring::envs
