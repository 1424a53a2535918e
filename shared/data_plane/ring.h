// A ring of 64-bit entries with one producer and one consumer, in any two processes.
//
// An entry becomes visible by a single store, so a process killed at any instruction leaves the
// ring whole. Each end keeps its own position privately, and checks the peer's before it uses it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "proto/layout.h"
#include "shared/errors.h"

namespace envring {

struct RingMemory {
  RingPositions* positions = nullptr;
  std::atomic<uint64_t>* entries = nullptr;
  uint64_t capacity = 0;  // a power of two

  std::atomic<uint64_t>& at(uint64_t position) const { return entries[position & (capacity - 1)]; }

  // Empties the ring. Call it only while neither end is in use.
  void clear() const {
    positions->tail.store(0);
    positions->head.store(0);
  }
};

class RingProducer {
 public:
  // Carries on where an earlier producer stopped.
  explicit RingProducer(RingMemory ring)
      : ring_(ring), tail_(ring.positions->tail.load()), head_(tail_ - ring.capacity) {}

  // False if the ring is full.
  [[nodiscard]] bool push(uint64_t entry) {
    if (tail_ - head_ == ring_.capacity) {
      // Acquire: pairs with the release in pop(), so the consumer has read the entry we overwrite.
      const uint64_t head = ring_.positions->head.load(std::memory_order_acquire);
      if (tail_ - head > ring_.capacity) throw ProtocolError("a ring's head is out of range");
      head_ = head;
      if (tail_ - head_ == ring_.capacity) return false;
    }
    ring_.at(tail_).store(entry, std::memory_order_relaxed);
    // Release: pairs with the acquire in peek(), so the entry and the rows that it names are whole
    // before its position shows.
    ring_.positions->tail.store(++tail_, std::memory_order_release);
    return true;
  }

 private:
  RingMemory ring_;
  uint64_t tail_;
  uint64_t head_;  // the head as last seen, which spares a cache miss on most pushes
};

class RingConsumer {
 public:
  explicit RingConsumer(RingMemory ring) : ring_(ring), head_(ring.positions->head.load()) {}

  std::optional<uint64_t> peek() const {
    // Acquire: pairs with the release in push().
    const uint64_t tail = ring_.positions->tail.load(std::memory_order_acquire);
    if (tail == head_) return std::nullopt;
    if (tail - head_ > ring_.capacity) throw ProtocolError("a ring's tail is out of range");
    return ring_.at(head_).load(std::memory_order_relaxed);
  }

  // Drops the entry that peek() returned.
  void pop() {
    // Release: pairs with the acquire in push().
    ring_.positions->head.store(++head_, std::memory_order_release);
  }

 private:
  RingMemory ring_;
  uint64_t head_;
};

// A hint that any thread may read. Relaxed: whoever acts on it goes on to peek().
inline bool has_entries(const RingMemory& ring) {
  return ring.positions->tail.load(std::memory_order_relaxed) !=
         ring.positions->head.load(std::memory_order_relaxed);
}

}  // namespace envring
