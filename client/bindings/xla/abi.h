// The layout of those parts of XLA's C interface for foreign functions that envring uses. It is
// stated here so that a build needs no JAX, and is tied to none. XLA only ever appends to these
// structs within major version 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

#include "envring/env.h"

namespace envring::xla {

// What every struct starts with.
struct Head {
  size_t size;
  void* extension = nullptr;
};

struct Version {
  Head head;
  int major;
  int minor;
};

// The extension of a call that only asks which version the handler speaks.
struct Question {
  static constexpr int kKind = 1;
  struct Answer {
    size_t size;
    Version version;
    uint32_t traits;
  };
  size_t size;
  int kind;
  void* next;
  Answer* answer;
};

struct Buffer {
  uint64_t elements() const {
    return std::accumulate(dims, dims + rank, int64_t{1}, std::multiplies());
  }
  Head head;
  int type;  // from bool to float64, the numbers are envring's own
  char* data;
  int64_t rank;
  int64_t* dims;
};
static_assert(ENVRING_BOOL == 1 && ENVRING_UINT8 == 6 && ENVRING_FLOAT64 == 12);
using Buffers = std::span<Buffer* const>;

struct BufferList {
  // All but the token, which comes first.
  Buffers rest() const { return {items + 1, static_cast<size_t>(count - 1)}; }
  Head head;
  int64_t count;
  int* kinds;
  Buffer** items;
};

struct Scalar {
  int type;
  void* value;
};

// They are sorted by name.
struct Attributes {
  int64_t integer(size_t i) const { return *static_cast<const int64_t*>(items[i]->value); }
  Head head;
  int64_t count;
  int* kinds;
  void** names;
  Scalar** items;
};

struct NewError {
  Head head{sizeof(NewError)};
  const char* message;
  int64_t code = 2;  // unknown
};

struct RunId {
  Head head{sizeof(RunId)};
  void* context;
  int64_t id = 0;
};

struct Api {
  Head head;
  Version version;
  void* internal;
  void* (*make_error)(NewError*);
  void* unused[15];  // NOLINT(*-avoid-c-arrays)
  void* (*get_run_id)(RunId*);
};

struct Frame {
  Head head;
  const Api* api;
  void* context;
  int stage;
  BufferList arguments;
  BufferList results;
  Attributes attributes;
};

}  // namespace envring::xla
