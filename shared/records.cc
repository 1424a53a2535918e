#include "shared/records.h"

#include <algorithm>
#include <cstring>

#include "proto/layout.h"
#include "shared/errors.h"
#include "shared/fd.h"

namespace envring {
namespace {

// Pages are kept for records up to this size, such as a frame at every step.
constexpr uint64_t kKeptBytes = 4U << 20;

}  // namespace

uint64_t Records::spill_offset(uint32_t slot) const {
  return ((2 * uint64_t{slot}) + side_) * kSpillStride;
}

void Records::discard(uint32_t slot) const {
  if (size(slot) > slot_bytes_ + kKeptBytes) punch_hole(spill_, spill_offset(slot), kSpillStride);
  sizes_[slot] = 0;
}

void Records::append(uint32_t slot, std::string_view bytes) const {
  const uint64_t before = size(slot);
  if (before > kSpillStride || bytes.size() > kSpillStride - before) {
    throw ProtocolError("a record is over the limit of 8 GiB");
  }
  const uint64_t in_slot = before < slot_bytes_ ? std::min(bytes.size(), slot_bytes_ - before) : 0;
  if (in_slot > 0) std::memcpy(slots_ + (slot * slot_bytes_) + before, bytes.data(), in_slot);
  if (in_slot < bytes.size()) {
    write_at(spill_, spill_offset(slot) + before + in_slot - slot_bytes_, bytes.substr(in_slot));
  }
  sizes_[slot] = before + bytes.size();
}

std::string_view Records::read(uint32_t slot, std::string& buffer) const {
  const uint64_t total = size(slot);
  const char* start = slots_ + (slot * slot_bytes_);
  if (total <= slot_bytes_) return {start, total};

  const uint64_t spilled = total - slot_bytes_;
  char last = 0;
  if (total > kSpillStride || read_at(spill_, spill_offset(slot) + spilled - 1, {&last, 1}) != 1) {
    throw ProtocolError("a record is longer than what was written");
  }
  buffer.resize(total);
  std::memcpy(buffer.data(), start, slot_bytes_);
  read_at(spill_, spill_offset(slot), {buffer.data() + slot_bytes_, spilled});
  return buffer;
}

void trim(std::string& buffer) {
  if (buffer.capacity() > 2 * kKeptBytes) std::string().swap(buffer);
}

}  // namespace envring
