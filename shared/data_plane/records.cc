#include "shared/data_plane/records.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "proto/layout.h"
#include "shared/errors.h"
#include "shared/system/fd.h"

namespace envring {
namespace {

// Pages are kept for records up to this size, such as a frame at every step.
constexpr uint64_t kKeptBytes = 4U << 20;
constexpr uint64_t kLinkBytes = sizeof(uint64_t);
// Each extent grows the chain by at least a quarter, so a longer chain than this must be a loop.
constexpr int kMaxExtents = 128;

uint64_t link_to(Region extent) {
  return ((extent.offset / kSpillPage) << kExtentBits) | (extent.bytes / kSpillPage);
}

Region extent_at(uint64_t link) {
  return {(link >> kExtentBits) * kSpillPage, link % (uint64_t{1} << kExtentBits) * kSpillPage};
}

}  // namespace

template <class Visit>
void Records::walk(uint32_t slot, uint64_t begin, uint64_t end, bool grow,
                   const Visit& visit) const {
  Region extent;
  uint64_t passed = 0;
  for (int count = 0; passed < end; ++count) {
    uint64_t link = count == 0 ? links_[slot] : 0;
    const std::span<char> link_bytes(reinterpret_cast<char*>(&link), kLinkBytes);
    if (count > 0) read_at(spill_.file(), extent.offset, link_bytes);
    if (link == 0 && grow) {
      const uint64_t least = end - passed + kLinkBytes;
      const std::optional<Region> ample = spill_.try_take(std::max(least, passed / 4));
      link = link_to(ample ? *ample : spill_.take(least));
      if (count == 0) links_[slot] = link;
      if (count > 0) write_at(spill_.file(), extent.offset, {link_bytes.data(), kLinkBytes});
    }
    extent = extent_at(link);
    if (extent.bytes == 0 || count == kMaxExtents) {
      throw ProtocolError("a record is longer than what was written");
    }
    const uint64_t from = std::max(begin, passed);
    const uint64_t to = std::min(end, passed + extent.bytes - kLinkBytes);
    if (from < to) visit(extent.offset + kLinkBytes + from - passed, to - from);
    passed += extent.bytes - kLinkBytes;
  }
}

void Records::discard(uint32_t slot) const {
  const uint64_t total = size(slot);
  sizes_[slot] = 0;
  if (total <= slot_bytes_ + kKeptBytes) return;
  walk(slot, 0, total - slot_bytes_, false,
       [&](uint64_t offset, uint64_t bytes) { punch_hole(spill_.file(), offset, bytes); });
}

void Records::append(uint32_t slot, std::string_view bytes) const {
  const uint64_t before = size(slot);
  if (before > kMaxRecordBytes || bytes.size() > kMaxRecordBytes - before) {
    throw ProtocolError("a record is over the limit of 8 GiB");
  }
  const uint64_t after = before + bytes.size();
  const uint64_t in_slot = before < slot_bytes_ ? std::min(bytes.size(), slot_bytes_ - before) : 0;
  if (in_slot > 0) std::memcpy(slots_ + (slot * slot_bytes_) + before, bytes.data(), in_slot);
  if (in_slot < bytes.size()) {
    bytes.remove_prefix(in_slot);
    walk(slot, before + in_slot - slot_bytes_, after - slot_bytes_, true,
         [&](uint64_t offset, uint64_t count) {
           write_at(spill_.file(), offset, bytes.substr(0, count));
           bytes.remove_prefix(count);
         });
  }
  sizes_[slot] = after;
}

std::string_view Records::read(uint32_t slot, std::string& buffer) const {
  const uint64_t total = size(slot);
  const char* start = slots_ + (slot * slot_bytes_);
  if (total <= slot_bytes_) return {start, total};

  // A false size must not cost more memory than the file really holds.
  const uint64_t spilled = total - slot_bytes_;
  struct stat file{};
  if (spilled > kKeptBytes &&
      (fstat(spill_.file(), &file) != 0 || spilled > static_cast<uint64_t>(file.st_blocks) * 512)) {
    throw ProtocolError("a record is longer than what was written");
  }
  buffer.resize(total);
  std::memcpy(buffer.data(), start, slot_bytes_);
  char* next = buffer.data() + slot_bytes_;
  walk(slot, 0, spilled, false, [&](uint64_t offset, uint64_t count) {
    if (read_at(spill_.file(), offset, {next, count}) != count) {
      throw ProtocolError("a record is longer than what was written");
    }
    next += count;
  });
  return buffer;
}

}  // namespace envring
