// Maps each of C++'s arithmetic types to its element type in <envring/env.h>.
#pragma once

#include <cstdint>
#include <type_traits>

#include "envring/env.h"

namespace envring::env {

template <class T>
constexpr uint32_t type_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return ENVRING_BOOL;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(sizeof(T) <= 8);
    return sizeof(T) == 4 ? ENVRING_FLOAT32 : ENVRING_FLOAT64;
  } else {
    static_assert(std::is_integral_v<T>);
    const uint32_t first = std::is_signed_v<T> ? ENVRING_INT8 : ENVRING_UINT8;
    return first + (sizeof(T) >= 2) + (sizeof(T) >= 4) + (sizeof(T) >= 8);
  }
}

}  // namespace envring::env
