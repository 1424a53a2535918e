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
  // In place of a deleter.
  static void keep(void* /*lent*/) {}

  void* model = nullptr;
  void* data = nullptr;
  // Calls mj_step() through MuJoCo's Python binding, which owns its errors, warnings and callbacks.
  // False if that raised.
  std::function<bool(int sub_steps)> advance;
  // Whether no other code runs between its steps. Whoever lets some run then first computes the
  // contact forces, which the env leaves out unless it reads them itself.
  bool (*is_sealed)() = nullptr;
};

}  // namespace envring::envs
