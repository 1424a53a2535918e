// Builds infos by key, as Gymnasium batches them: an array and a "_key" mask for each key.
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

  // Adds one item with a text key, which is at `place` in its info. Returns false if the item needs
  // Python. The key must outlive this object.
  bool add_number(size_t row, size_t place, const Item& key, const Item& value);
  // Encoded keys and values, which must outlive this object.
  void add_items(size_t row, std::string_view items);
  void add_info(size_t row, nb::handle info);
  // The "final_obs" and "final_info" of same-step autoreset.
  void add_ending(size_t row, nb::handle observation, nb::handle info);

  nb::dict infos;

 private:
  struct Column {
    std::string_view key;
    Item like;  // the type and shape of its values
    char* data = nullptr;
    uint8_t* mask = nullptr;
  };
  bool find_column(Column& column, const Item& key, const Item& value);
  nb::object zeros(uint8_t type, std::span<const uint64_t> shape, size_t row_bytes) const;
  bool owns_endings();

  ObjectCodec& codec_;
  nb::handle add_info_;
  size_t rows_;
  // Indexed by the position of the key in the last info, since envs mostly keep their keys' order.
  std::vector<Column> columns_;
  // The entries of `infos` that add_ending() made.
  std::optional<std::array<nb::object, 4>> endings_;
};

}  // namespace envring::python
