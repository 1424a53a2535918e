// The request of a call, as C++ writes and reads it.
#pragma once

#include <stdexcept>
#include <string>

#include "control_generated.h"
#include "shared/value.h"

namespace envring {

inline std::string encode_call(control::Call call) {
  return Value::tuple({Value::integer(static_cast<int64_t>(call))}).encode();
}

inline std::string encode_call(control::Call call, const Value& argument) {
  return Value::tuple({Value::integer(static_cast<int64_t>(call)), argument}).encode();
}

// Throws std::invalid_argument unless the request starts with a control::Call.
inline control::Call call_of(const Value& request) {
  for (const control::Call call : control::EnumValuesCall()) {
    if (request.at(0) == Value::integer(static_cast<int64_t>(call))) return call;
  }
  throw std::invalid_argument("it was sent an unknown call");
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
