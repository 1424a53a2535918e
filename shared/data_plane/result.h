// Reads the parts of a result record.
#pragma once

#include <string>
#include <string_view>

#include "shared/values/codec.h"

namespace envring {

// Calls visit(part, the bytes of its values, the bytes of the whole part) for each part in turn.
template <class Visit>
void for_each_part(std::string_view record, const Visit& visit) {
  for (Reader reader(record); !reader.done();) {
    const std::string_view rest = reader.rest();
    const Part part = reader.part();
    const std::string_view values = reader.skip(value_count(part));
    visit(part, values, rest.substr(0, values.size() + 1));
  }
}

// The encoded value of the record's first part of kind `wanted`, or an empty view.
inline std::string_view find_part(std::string_view record, Part wanted) {
  std::string_view found;
  for_each_part(record, [&](Part part, std::string_view values, std::string_view) {
    if (part == wanted && found.empty()) found = values;
  });
  return found;
}

// What a Part::kError holds.
struct EnvError {
  explicit EnvError(std::string_view record) {
    Reader reader(find_part(record, Part::kError));
    reader.expect(Kind::kTuple);
    bad_input = reader.next().number() != 0;
    text = reader.expect(Kind::kText).data;
    exception = reader.expect(Kind::kBytes).data;
  }

  bool bad_input = false;
  std::string text;
  std::string exception;
};

}  // namespace envring
