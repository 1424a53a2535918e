// The C++ type of each element type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "envring/env.h"

namespace envring {

// Returns visit(a value of that type), or false for float16 and for what is no type.
template <class Visit>
bool with_type(int type, const Visit& visit) {
  switch (type) {
    case ENVRING_BOOL:
      return visit(bool{});
    case ENVRING_INT8:
      return visit(int8_t{});
    case ENVRING_INT16:
      return visit(int16_t{});
    case ENVRING_INT32:
      return visit(int32_t{});
    case ENVRING_INT64:
      return visit(int64_t{});
    case ENVRING_UINT8:
      return visit(uint8_t{});
    case ENVRING_UINT16:
      return visit(uint16_t{});
    case ENVRING_UINT32:
      return visit(uint32_t{});
    case ENVRING_UINT64:
      return visit(uint64_t{});
    case ENVRING_FLOAT32:
      return visit(float{});
    case ENVRING_FLOAT64:
      return visit(double{});
    default:
      return false;
  }
}

// Element `i` of unaligned data. A bool is read as its byte, since a peer may have written any.
template <class T>
auto element_at(const char* data, size_t i) {
  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> value;
  std::memcpy(&value, data + (i * sizeof value), sizeof value);
  return value;
}

}  // namespace envring
