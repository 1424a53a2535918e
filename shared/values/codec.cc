#include "shared/values/codec.h"

#include "shared/values/elements.h"

namespace envring {
namespace {

bool is_scalar_type(uint8_t type) {
  const uint8_t bare = without_plain(type);
  if (type == bare) return size_of_type(type) != 0;
  return bare == ENVRING_BOOL || bare == ENVRING_INT64 || bare == ENVRING_FLOAT64;
}

}  // namespace

double Item::number(size_t i) const {
  double value = 0;
  const auto read = [&]<class T>(T) {
    value = static_cast<double>(element_at<T>(data.data(), i));
    return true;
  };
  if (i < count && with_type(without_plain(type), read)) return value;
  throw ProtocolError("a value is not the number that was expected");
}

std::string_view Reader::take(uint64_t size) {
  if (size > in_.size()) throw ProtocolError("a record ends too early");
  const std::string_view taken(in_.data(), size);
  in_.remove_prefix(size);
  return taken;
}

uint64_t Reader::count() {
  uint64_t value = 0;
  for (int shift = 0; shift < 63; shift += 7) {
    const uint8_t next = byte();
    value |= uint64_t{next & 127U} << shift;
    if (next < 128) return value;
  }
  throw ProtocolError("a count in a record is too long");
}

Part Reader::part() {
  const auto part = static_cast<Part>(byte());
  if (part < Part::kInfoItem || part > Part::kWarning) {
    throw ProtocolError("a record has an unknown part");
  }
  return part;
}

Item Reader::next() {
  Item item;  // NOLINT(*-member-init): clearing `dims` would cost more than reading a scalar
  item.kind = static_cast<Kind>(byte());
  switch (item.kind) {
    case Kind::kNone:
      return item;
    case Kind::kScalar:
      item.type = byte();
      if (!is_scalar_type(item.type)) throw ProtocolError("a scalar has an unknown type");
      item.count = 1;
      item.data = take(size_of_type(item.type));
      return item;
    case Kind::kArray: {
      item.type = byte();
      const uint64_t ndim = count();
      if (item.type > ENVRING_FLOAT64 || size_of_type(item.type) == 0 || ndim > kMaxDims) {
        throw ProtocolError("an array has an unknown type or too many dimensions");
      }
      item.ndim = ndim;
      item.count = 1;
      for (uint64_t i = 0; i < ndim; ++i) {
        item.dims[i] = count();
        if (__builtin_mul_overflow(item.count, item.dims[i], &item.count)) item.count = ~0ULL;
      }
      if (item.count > in_.size()) throw ProtocolError("an array is larger than its record");
      item.data = take(item.count * size_of_type(item.type));
      return item;
    }
    case Kind::kText:
    case Kind::kBytes:
    case Kind::kPickle:
      item.data = take(count());
      return item;
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kDict:
      item.count = count();
      if (item.count > in_.size()) throw ProtocolError("a container is larger than its record");
      return item;
  }
  throw ProtocolError("a value has an unknown kind");
}

Item Reader::expect(Kind kind) {
  const Item item = next();
  if (item.kind != kind) throw ProtocolError("a value is not of the kind that was expected");
  return item;
}

std::string_view Reader::skip(uint64_t values) {
  const std::string_view start = in_;
  while (values > 0) values += next().children() - 1;
  return start.substr(0, start.size() - in_.size());
}

}  // namespace envring
