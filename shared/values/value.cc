#include "shared/values/value.h"

#include <algorithm>
#include <utility>

namespace envring {
namespace {

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

}  // namespace

Value Value::boolean(bool value) {
  return {Kind::kScalar, ENVRING_BOOL | ENVRING_PLAIN, bytes_of(value)};
}
Value Value::integer(int64_t value) {
  return {Kind::kScalar, ENVRING_INT64 | ENVRING_PLAIN, bytes_of(value)};
}
Value Value::real(double value) {
  return {Kind::kScalar, ENVRING_FLOAT64 | ENVRING_PLAIN, bytes_of(value)};
}
Value Value::text(std::string_view content) { return {Kind::kText, ENVRING_NO_TYPE, content}; }
Value Value::bytes(std::string_view content) { return {Kind::kBytes, ENVRING_NO_TYPE, content}; }
Value Value::dict() { return {Kind::kDict, ENVRING_NO_TYPE, {}}; }

Value Value::array(uint8_t type, uint64_t count, const void* elements) {
  Value value(Kind::kArray, type, {static_cast<const char*>(elements), count * size_of_type(type)});
  value.shape_ = {count};
  return value;
}

Value Value::list(std::vector<Value> items) {
  Value value(Kind::kList, ENVRING_NO_TYPE, {});
  value.items_ = std::move(items);
  return value;
}

Value Value::tuple(std::vector<Value> items) {
  Value value = list(std::move(items));
  value.kind_ = Kind::kTuple;
  return value;
}

Value Value::decode(std::string_view encoded) {
  Reader reader(encoded);
  Value value = read(reader);
  if (!reader.done()) throw ProtocolError("a value is followed by stray bytes");
  return value;
}

Value Value::decode(const std::vector<uint8_t>& encoded) { return decode(as_text(encoded)); }

Value Value::read(Reader& reader, int depth) {
  if (depth > kMaxDepth) throw ProtocolError("a value is nested too deeply");
  const Item item = reader.next();
  Value value(item.kind, item.type, item.data);
  value.shape_.assign(item.shape().begin(), item.shape().end());
  if (without_plain(item.type) == ENVRING_BOOL) {
    for (char& element : value.data_) element = static_cast<char>(element != 0);
  }
  for (uint64_t i = 0; i < item.children(); ++i) value.items_.push_back(read(reader, depth + 1));
  return value;
}

std::string Value::encode() const {
  std::string out;
  out.reserve(size_bound());
  Writer writer(out);
  write(writer);
  return out;
}

size_t Value::size_bound() const {
  constexpr size_t kLongestHead = 16;
  size_t size = kLongestHead + (shape_.size() * sizeof(uint64_t)) + data_.size();
  for (const Value& item : items_) size += item.size_bound();
  return size;
}

std::vector<uint8_t> Value::encode_for_message() const { return as_bytes(encode()); }

void Value::write(Writer& writer) const {
  switch (kind_) {
    case Kind::kNone:
      return writer.none();
    case Kind::kScalar:
      return writer.scalar(type_, data_.data());
    case Kind::kArray:
      return writer.array(type_, shape_, data_.data());
    case Kind::kText:
    case Kind::kBytes:
    case Kind::kPickle:
      return writer.blob(kind_, data_);
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kDict:
      writer.open(kind_, kind_ == Kind::kDict ? items_.size() / 2 : items_.size());
      for (const Value& item : items_) item.write(writer);
  }
}

double Value::number(size_t i) const {
  return Item{kind_, type_, 0, element_count(), data_, {}}.number(i);
}

const Value& Value::at(size_t i) const {
  if (i >= items_.size()) throw ProtocolError("a container lacks a value that was expected");
  return items_[i];
}

const Value* Value::find(std::string_view key) const {
  for (size_t i = 0; kind_ == Kind::kDict && i + 1 < items_.size(); i += 2) {
    if (items_[i].kind_ == Kind::kText && items_[i].data_ == key) return &items_[i + 1];
  }
  return nullptr;
}

const Value& Value::get(std::string_view key) const {
  static const Value none;
  const Value* found = find(key);
  return found != nullptr ? *found : none;
}

Value& Value::set(std::string_view key, Value value) {
  if (const Value* found = find(key)) {
    std::swap(items_[found - items_.data()], value);  // an assignment would keep the old capacity
  } else {
    items_.push_back(text(key));
    items_.push_back(std::move(value));
  }
  return *this;
}

bool Value::is_free_of_pickles() const {
  return kind_ != Kind::kPickle && std::ranges::all_of(items_, &Value::is_free_of_pickles);
}

}  // namespace envring
