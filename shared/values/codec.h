// Writes and reads the values of proto/record.h in place, with no allocation.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "proto/record.h"
#include "shared/errors.h"

namespace envring {

// `Out` has a string's push_back() and append().
template <class Out>
class BasicWriter {
 public:
  explicit BasicWriter(Out& out) : out_(out) {}

  void part(Part part) { byte(static_cast<uint8_t>(part)); }
  void none() { kind(Kind::kNone); }

  void scalar(uint8_t type, const void* element) {
    kind(Kind::kScalar);
    byte(type);
    raw(element, size_of_type(type));
  }
  void integer(int64_t value) { scalar(ENVRING_INT64 | ENVRING_PLAIN, &value); }
  void boolean(bool value) { scalar(ENVRING_BOOL | ENVRING_PLAIN, &value); }

  void array(uint8_t type, std::span<const uint64_t> shape, const void* elements) {
    kind(Kind::kArray);
    byte(type);
    count(shape.size());
    uint64_t bytes = size_of_type(type);
    for (const uint64_t length : shape) {
      count(length);
      bytes *= length;
    }
    raw(elements, bytes);
  }

  // A text, bytes or a pickle.
  void blob(Kind which, std::string_view content) {
    open(which, content.size());
    raw(content.data(), content.size());
  }
  void text(std::string_view content) { blob(Kind::kText, content); }

  // The head of a container or a blob. Its content follows.
  void open(Kind which, uint64_t size) {
    kind(which);
    count(size);
  }

  void error(bool bad_input, std::string_view message, std::string_view exception = {}) {
    part(Part::kError);
    open(Kind::kTuple, 3);
    boolean(bad_input);
    text(message);
    blob(Kind::kBytes, exception);
  }

 private:
  void byte(uint8_t value) { out_.push_back(static_cast<char>(value)); }
  void kind(Kind which) { byte(static_cast<uint8_t>(which)); }
  void raw(const void* data, size_t size) {
    if (size > 0) out_.append(static_cast<const char*>(data), size);
  }
  void count(uint64_t value) {
    for (; value >= 128; value >>= 7) byte((value & 127) | 128);
    byte(value);
  }

  Out& out_;
};

using Writer = BasicWriter<std::string>;

// The head of a value. The values in a container follow it.
struct Item {
  Kind kind = Kind::kNone;
  uint8_t type = ENVRING_NO_TYPE;
  uint8_t ndim = 0;
  uint64_t count = 0;  // the number of elements, or of a container's entries
  std::string_view data;
  std::array<uint64_t, kMaxDims> dims;  // the first `ndim` are set

  std::span<const uint64_t> shape() const { return {dims.data(), ndim}; }
  // The number of values that follow this head.
  uint64_t children() const {
    if (kind == Kind::kDict) return 2 * count;
    return kind == Kind::kList || kind == Kind::kTuple ? count : 0;
  }
  // Element `i` of a scalar or an array of any type but float16.
  double number(size_t i = 0) const;
};

// Trusts nothing in its input, and reads each byte once, so a peer may even change it meanwhile.
// Throws ProtocolError.
class Reader {
 public:
  explicit Reader(std::string_view in) : in_(in) {}

  bool done() const { return in_.empty(); }
  std::string_view rest() const { return in_; }

  Part part();
  Item next();
  // next(), which must be of this kind.
  Item expect(Kind kind);
  // Passes over whole values, and returns their bytes.
  std::string_view skip(uint64_t values = 1);

 private:
  std::string_view take(uint64_t size);
  uint8_t byte() { return take(1)[0]; }
  uint64_t count();

  std::string_view in_;
};

}  // namespace envring
