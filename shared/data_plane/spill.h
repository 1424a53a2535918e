// Hands out regions of a spill file, to any process that has it. See proto/layout.h.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace envring {

struct Region {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

class Spill {
 public:
  Spill() = default;
  // A Spill owns neither the file nor `end`, the count of the bytes that are handed out.
  Spill(int file, std::atomic<uint64_t>* end) : file_(file), end_(end) {}

  int file() const { return file_; }
  bool has_room(uint64_t bytes) const;
  // Whole pages that read as zeros, or nothing if `ulimit -f` leaves no room for them.
  std::optional<Region> try_take(uint64_t bytes) const;
  // As try_take(), but throws std::system_error if there is no room.
  Region take(uint64_t bytes) const;
  // Frees the region's memory, and its place in the file if nothing has been taken since.
  void give_back(Region region) const;

 private:
  int file_ = -1;
  std::atomic<uint64_t>* end_ = nullptr;
};

}  // namespace envring
