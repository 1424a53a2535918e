// A pool's segment, mapped, with a typed pointer to everything that proto/layout.h describes.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/layout.h"
#include "shared/data_plane/records.h"
#include "shared/data_plane/ring.h"
#include "shared/data_plane/segment.h"
#include "shared/system/fd.h"

namespace envring {

namespace control {
enum class Role : uint8_t;
struct LeafT;
struct ShapeT;
struct SpacesT;
}  // namespace control

// The rows of one leaf of a space.
struct Column {
  uint8_t type = 0;  // zero if the leaf has no row
  std::vector<uint64_t> shape;
  uint64_t elements = 0;
  uint64_t stride = 0;  // in bytes
  char* data = nullptr;

  char* row(uint32_t slot) const { return data + (slot * stride); }
};

struct LaneView {
  LaneBlock* block = nullptr;
  RingMemory completions;
};

struct WorkerView {
  control::Role role{};
  uint32_t begin = 0;
  uint32_t end = 0;
  WorkerBlock* block = nullptr;
  RingMemory commands;
  std::vector<LaneView> lanes;

  bool holds(const Entry& entry) const {
    return entry.count > 0 && entry.begin >= begin && entry.end() <= end;
  }
  // Whether the worker has finished every command that it was sent.
  bool idle() const;
  // Resets the worker's part of the segment, for the process that replaces a dead one.
  void clear() const;
};

// "env 3" or "envs 4-7".
std::string describe_envs(uint32_t begin, uint32_t end);

class Batch {
 public:
  // The bytes of the segment that each env needs.
  static double bytes_per_env(const control::SpacesT& spaces);
  // A new segment. Throws TooLarge if it would not fit in memory.
  static Fd create_segment(const control::ShapeT& shape);

  // Throws ProtocolError if the shape is not a valid one, or is not the segment's.
  Batch(const control::ShapeT& shape, int segment, Fd spill);

  size_t lane_count() const;
  // The env's observation rows, one after another.
  void copy_rows(uint32_t env, std::string& rows) const;
  void set_rows(uint32_t env, std::string_view rows) const;
  // Adds the env's observation rows to its result record, as Part::kFinalRows.
  void append_final_rows(uint32_t env) const;
  // Gives the env the reward and the flags of a reset that takes the place of a step.
  void clear_outcome(uint32_t env) const;
  // The env's record of changes: see server/worker/recorded_envs.h. A writer that is killed leaves
  // the old record or the new one, whole.
  std::string read_changes(uint32_t env) const;
  void write_changes(uint32_t env, std::string_view record) const;

  uint32_t num_envs = 0;
  uint32_t cores = 1;
  Header* header = nullptr;
  std::vector<WorkerView> workers;

  Column actions;  // eight bytes an element, so that an action keeps whichever type it was given in
  uint8_t* action_types = nullptr;
  Records requests;

  std::vector<Column> observations;
  double* rewards = nullptr;
  uint8_t* reward_types = nullptr;
  uint8_t* terminated = nullptr;
  uint8_t* truncated = nullptr;
  uint8_t* status = nullptr;
  Records results;
  std::atomic<float>* step_ns = nullptr;  // a moving average; the server reads it at any time

  Fd spill;

 private:
  Batch() = default;
  // Points all members into the memory at `base`, which may be null. Returns the segment's size.
  uint64_t lay_out(const control::ShapeT& shape, char* base);

  std::optional<Segment> segment_;
  std::array<Records, 2> changes_;
  std::atomic<uint8_t>* current_changes_ = nullptr;
};

}  // namespace envring
