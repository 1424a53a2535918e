// A value that owns its content, for all that is off the step path: kwargs, states, statistics.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shared/values/codec.h"

namespace envring {

class Value {
 public:
  Value() = default;
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  static Value text(std::string_view content);
  static Value bytes(std::string_view content);
  static Value array(uint8_t type, uint64_t count, const void* elements);
  static Value list(std::vector<Value> items = {});
  static Value tuple(std::vector<Value> items);
  static Value dict();

  // Decoding throws ProtocolError, as do the accessors on a value of another kind.
  static Value decode(std::string_view encoded);
  static Value decode(const std::vector<uint8_t>& encoded);
  static Value read(Reader& reader, int depth = 0);

  std::string encode() const;
  std::vector<uint8_t> encode_for_message() const;
  void write(Writer& writer) const;
  // At least the size of encode(), so that a large encoding need not be copied as it grows.
  size_t size_bound() const;

  Kind kind() const { return kind_; }
  uint8_t type() const { return type_; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_numeric() const { return kind_ == Kind::kScalar || kind_ == Kind::kArray; }
  // The elements of a scalar or an array, or the content of a blob. Aligned for any element.
  const std::string& data() const { return data_; }
  uint64_t element_count() const { return is_numeric() ? data_.size() / size_of_type(type_) : 0; }
  double number(size_t i = 0) const;

  // A list's or a tuple's values, or a dict's keys and values in turn.
  const std::vector<Value>& items() const { return items_; }
  const Value& at(size_t i) const;
  void append(Value item) { items_.push_back(std::move(item)); }

  // For a dict with texts as keys. find() gives null, and get() None, if the key is missing.
  const Value* find(std::string_view key) const;
  const Value& get(std::string_view key) const;
  Value& set(std::string_view key, Value value);

  bool is_free_of_pickles() const;
  bool operator==(const Value&) const = default;

 private:
  Value(Kind kind, uint8_t type, std::string_view data) : kind_(kind), type_(type), data_(data) {}

  Kind kind_ = Kind::kNone;
  uint8_t type_ = ENVRING_NO_TYPE;
  std::vector<uint64_t> shape_;
  std::string data_;
  std::vector<Value> items_;
};

inline std::string_view as_text(const std::vector<uint8_t>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::vector<uint8_t> as_bytes(std::string_view text) { return {text.begin(), text.end()}; }

}  // namespace envring
