// Reads result records that hold only numeric info items, without parsing each one.
//
// An env's infos come in a few forms, such as one for steps and one for resets. A record that
// equals an earlier one in all but its numbers has them in the same places.
#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "shared/data_plane/result.h"
#include "shared/values/codec.h"

namespace envring::python {

class InfoPatterns {
 public:
  struct Entry {
    Item key, value;
    size_t offset;  // of the value's data
  };

  // The record's items, or null if it holds anything but numeric info items. Keys stay valid until
  // a later read() returns null.
  const std::vector<Entry>* read(std::string_view record) {
    const auto found =
        std::ranges::find_if(patterns_, [&](const Pattern& one) { return one.fits(record); });
    Pattern* pattern = found != patterns_.end() ? &*found : learn(record);
    if (pattern == nullptr) return nullptr;
    for (Entry& entry : pattern->entries) {
      entry.value.data = {record.data() + entry.offset, entry.value.data.size()};
    }
    return &pattern->entries;
  }

 private:
  static constexpr size_t kMostPatterns = 8, kMostBytes = 1024;

  struct Pattern {
    bool fits(std::string_view record) const {
      if (record.size() != bytes.size()) return false;
      char differing = 0;
      for (size_t i = 0; i < record.size(); ++i) {
        differing = static_cast<char>(differing | ((record[i] ^ bytes[i]) & fixed[i]));
      }
      return differing == 0;
    }

    std::string bytes;
    std::string fixed;  // all ones, but for zeros where the numbers are
    std::vector<Entry> entries;
  };

  Pattern* learn(std::string_view record) {
    if (record.size() > kMostBytes) return nullptr;
    if (patterns_.size() == kMostPatterns) {
      patterns_.clear();
      return nullptr;
    }
    for_each_part(record, [](Part, std::string_view, std::string_view) {});  // throws if corrupt
    Pattern& pattern = patterns_.emplace_back();
    pattern.bytes = record;
    for (Reader reader(pattern.bytes); !reader.done();) {
      const bool is_item = reader.part() == Part::kInfoItem;
      const Item key = reader.next();
      const Item value = is_item && key.kind == Kind::kText ? reader.next() : Item{};
      if (value.kind != Kind::kScalar && value.kind != Kind::kArray) {
        patterns_.pop_back();
        return nullptr;
      }
      const auto offset = static_cast<size_t>(value.data.data() - pattern.bytes.data());
      pattern.entries.push_back({key, value, offset});
      pattern.fixed.resize(offset, '\xFF');
      pattern.fixed.append(value.data.size(), '\0');
    }
    return &pattern;
  }

  std::deque<Pattern> patterns_;  // a deque, so that patterns never move
};

}  // namespace envring::python
