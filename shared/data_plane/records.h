// One record a slot, of any size: its first bytes in the segment, the rest in the spill file.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "proto/layout.h"
#include "shared/data_plane/spill.h"

namespace envring {

// Only the slot's owner may use its record. See proto/layout.h.
class Records {
 public:
  Records() = default;
  Records(uint64_t* sizes, uint64_t* links, char* slots, uint64_t slot_bytes, Spill spill)
      : sizes_(sizes), links_(links), slots_(slots), slot_bytes_(slot_bytes), spill_(spill) {}

  bool empty(uint32_t slot) const { return sizes_[slot] == 0; }

  // Prefetches the first cache lines of the slot's record, for reading or for writing as many bytes
  // again. Each line is in the cache of the other side's core, and to wait for them in turn takes
  // longer than a cheap env's step.
  template <bool kToWrite>
  void prefetch(uint32_t slot) const {
    const uint64_t bytes = std::min({size(slot), slot_bytes_, uint64_t{4} * kCacheLine});
    for (uint64_t at = 0; at < bytes; at += kCacheLine) {
#ifdef __x86_64__  // on x86 the builtin prefetches for reading, unless built with -march
      if constexpr (kToWrite) asm volatile("prefetchw %0" : : "m"(address(slot)[at]));
      if constexpr (kToWrite) continue;
#endif
      __builtin_prefetch(address(slot) + at, kToWrite);
    }
  }

  // The output of a BasicWriter, for the `write` of append_in_place().
  struct Cursor {
    void push_back(char byte) { *next++ = byte; }
    void append(const char* bytes, size_t count) { next = std::copy_n(bytes, count, next); }
    char* next;
  };
  // Appends through write(cursor). Returns false, with nothing written, unless the slot has room
  // for `most` more bytes.
  template <class Write>
  bool append_in_place(uint32_t slot, uint64_t most, const Write& write) const {
    const uint64_t before = size(slot);
    if (before > slot_bytes_ || most > slot_bytes_ - before) return false;
    char* const start = slots_ + (slot * slot_bytes_);
    Cursor cursor{start + before};
    write(cursor);
    sizes_[slot] = cursor.next - start;
    return true;
  }

  // Writes only where needed, so that empty records stay in both sides' caches.
  void clear(uint32_t slot) const {
    if (!empty(slot)) discard(slot);
  }
  // Throws std::system_error if `ulimit -f` leaves no room, and the record is then unchanged.
  void append(uint32_t slot, std::string_view bytes) const;
  void assign(uint32_t slot, std::string_view bytes) const {
    clear(slot);
    append(slot, bytes);
  }

  // A view of the slot, or of `buffer` if the record spilled. Throws ProtocolError.
  std::string_view read(uint32_t slot, std::string& buffer) const;

 private:
  const char* address(uint32_t slot) const { return slots_ + (slot * slot_bytes_); }
  // The size is read once, because a broken peer could change it between a check and its use.
  uint64_t size(uint32_t slot) const {
    return std::atomic_ref(sizes_[slot]).load(std::memory_order_relaxed);
  }
  // Calls visit(offset, bytes) for each piece of the file that holds the record's spilled bytes
  // from `begin` to `end`. With `grow` it adds an extent where they run out.
  template <class Visit>
  void walk(uint32_t slot, uint64_t begin, uint64_t end, bool grow, const Visit& visit) const;
  void discard(uint32_t slot) const;

  uint64_t* sizes_ = nullptr;
  uint64_t* links_ = nullptr;  // each slot's link to its first extent
  char* slots_ = nullptr;
  uint64_t slot_bytes_ = 0;
  Spill spill_;
};

// Frees a buffer that one large record has left large.
inline void trim(std::string& buffer) {
  constexpr size_t kMostKept = 8U << 20;
  if (buffer.capacity() > kMostKept) [[unlikely]]
    std::string().swap(buffer);
}

}  // namespace envring
