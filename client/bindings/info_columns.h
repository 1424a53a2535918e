// Builds Gymnasium's batched infos: an array and a "_key" mask for each key.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "shared/python/objects.h"

namespace envring::python {

// Numbers and arrays that keep their type are copied straight in. All else goes to Python's
// add_info(infos, info, row, rows), which follows the installed Gymnasium.
class InfoColumns {
 public:
  InfoColumns(ObjectCodec& codec, nb::handle add_info, size_t rows)
      : codec_(codec), add_info_(add_info), rows_(rows) {}

  // Reads a key and a value.
  void add_item(size_t row, Reader& reader);
  void add_info(size_t row, nb::handle info);
  // The "final_obs" and "final_info" of same-step autoreset. `info` may be null.
  void add_ending(size_t row, nb::handle observation, nb::handle info);

  nb::dict infos;

 private:
  struct Column {
    nb::object key;
    Item like;  // the type and shape of its values
    char* data;
    uint8_t* mask;
  };
  Column* column_for(const nb::object& key, const Item& value);
  nb::object zeros(uint8_t type, std::span<const uint64_t> shape, size_t row_bytes) const;
  bool owns_endings();

  ObjectCodec& codec_;
  nb::handle add_info_;
  size_t rows_;
  std::vector<Column> columns_;
  std::optional<std::array<nb::object, 4>>
      endings_;      // the entries of `infos` that add_ending() made
  size_t next_ = 0;  // envs give their keys in the same order, so this one is usually next
};

}  // namespace envring::python
