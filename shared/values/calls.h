// The request of a call, as C++ writes and reads it.
#pragma once

#include <stdexcept>
#include <string>

#include "control_generated.h"
#include "shared/values/value.h"

namespace envring {

inline std::string encode_call(control::Call call) {
  return Value::tuple({Value::integer(static_cast<int64_t>(call))}).encode();
}

inline std::string encode_call(control::Call call, const Value& argument) {
  std::string request;
  request.reserve(2 * Value().size_bound() + argument.size_bound());
  Writer writer(request);
  writer.open(Kind::kTuple, 2);
  Value::integer(static_cast<int64_t>(call)).write(writer);
  argument.write(writer);
  return request;
}

// Reads the start of a request. Throws std::invalid_argument unless that is a control::Call.
inline control::Call read_call(Reader& reader) {
  reader.expect(Kind::kTuple);
  const Item first = reader.next();
  const double number = first.kind == Kind::kScalar ? first.number() : -1;
  if (number >= 0 && number <= static_cast<double>(control::Call::MAX)) {
    return static_cast<control::Call>(static_cast<int>(number));
  }
  throw std::invalid_argument("it was sent an unknown call");
}

// Whether a reset's request brings a function for the env of that episode: see Reset in
// envring._envs.calls.
inline bool brings_an_env(std::string_view reset) {
  return !reset.empty() && Reader(reset).next().count > 4;
}

// The "leaves" of an env's dict of proto/snapshot.h, as parts of a record.
inline std::string odd_leaves_in(const Value& saved) {
  std::string record;
  Writer writer(record);
  for (const Value& leaf : saved.get("leaves").items()) {
    writer.part(Part::kLeaf);
    for (const Value& item : leaf.items()) item.write(writer);
  }
  return record;
}

}  // namespace envring
