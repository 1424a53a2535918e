// The layout of a pool's segment. This header is the specification.
//
//   Header                     magic and version, both doorbells, the trainer's counters
//   WorkerBlock x workers      the positions of its command ring, its stop flag
//   LaneBlock   x lanes        the positions of its completion ring, its counters
//   ring entries               one uint64 each
//   request arrays             a row a slot: action, action type, request record, its size and link
//   result arrays              a row a slot: each observation leaf, reward, reward type,
//                              terminated, truncated, status, result record, its size and link,
//                              step time
//   records of changes         two records a slot, and a byte that says which of them is current
//
// A lane is one thread of a worker. There is a slot for each env.
//
// Who may touch a slot's rows follows from the rings. The trainer owns them until it pushes a
// command that names the slot. The worker then owns them until it pushes the completion. A slot has
// at most one command outstanding, and a ring has an entry for each of its worker's slots, so no
// ring ever fills.
//
// The segment holds no pointer, no offset into itself and no lock. Each process computes the
// offsets from the Shape that the server sent it, so a peer that scribbles on the segment cannot
// misdirect anyone's memory accesses. A segment of zeros is a valid idle one.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace envring {

// Covers this layout, record.h and control.fbs. Processes of different versions refuse each other.
inline constexpr uint32_t kProtocolVersion = 11;
inline constexpr uint64_t kSegmentMagic = 0x31'67'6e'69'72'76'6e'65;  // "envring1"

inline constexpr size_t kCacheLine = 64;
inline constexpr uint32_t kMaxEnvs = (1U << 28) - 2;

// Positions only grow. An entry lives at position % capacity.
struct RingPositions {
  alignas(kCacheLine) std::atomic<uint64_t> tail;  // the producer writes it
  alignas(kCacheLine) std::atomic<uint64_t> head;  // the consumer writes it
};

// A futex word that counts what has been announced. It wraps around.
struct alignas(kCacheLine) BellWord {
  std::atomic<uint32_t> count;
  std::atomic<int64_t> rung_at;  // on CLOCK_MONOTONIC, in ns; written just after the count
};

// What a waiter publishes for the processes that wake it. Only the waiter writes it.
struct alignas(kCacheLine) Sleeper {
  std::atomic<uint32_t> asleep;   // how many of the waiter's threads are asleep
  std::atomic<uint32_t> wake_at;  // the trainer is not woken before the count reaches this
  std::atomic<uint32_t> core;     // 1 + the core that the waiter was last seen on, or zero
};

// Bucket 4k + j holds latencies from 2^k * (1 + j/4) ns.
inline constexpr size_t kLatencyBuckets = 160;

// The trainer writes these, and the server samples them.
struct alignas(kCacheLine) TrainerCounters {
  std::atomic<uint64_t> env_steps;
  std::atomic<uint64_t> env_ns;      // from sending actions to having the results
  std::atomic<uint64_t> learner_ns;  // from having the results to sending the next actions
  std::atomic<uint64_t> late_ns;     // part of env_ns: the trainer's wait for a core afterwards
  std::atomic<uint64_t> latency[kLatencyBuckets];
};

struct Header {
  // The server writes these three before anyone else sees the segment.
  uint64_t magic;
  uint32_t version;
  uint64_t size;
  // The server increments this after it sends each Event.
  std::atomic<uint32_t> events;
  // How many bytes of the spill file are handed out. Any process may take more.
  std::atomic<uint64_t> spill_end;

  BellWord commands;     // the trainer rings it; all workers sleep on it, each with its own bit
  BellWord completions;  // workers add the number of envs that they completed
  Sleeper trainer;
  TrainerCounters counters;
};

struct WorkerBlock {
  RingPositions commands;  // the head passes an entry once all of its envs are claimed
  Sleeper sleeper;
  alignas(kCacheLine) std::atomic<uint32_t> stop;  // the server writes it
  std::atomic<uint32_t> helpers;    // lanes at work besides the first; the worker writes it
  std::atomic<uint32_t> debugging;  // an env is at a debugger's prompt; the worker writes it
  std::atomic<uint32_t> building;   // odd while a reset builds an env; the worker writes it
};

// The lane writes every field but the head of its ring, which the trainer writes.
struct LaneBlock {
  RingPositions completions;
  alignas(kCacheLine) std::atomic<uint64_t> working;  // the packed Entry in hand, or zero
  std::atomic<uint64_t> busy_ns;                      // time spent in steps
  std::atomic<uint64_t> preempted_ns;                 // part of busy_ns: waiting for a core
  std::atomic<uint64_t> asleep_ns;                    // part of busy_ns: blocked or asleep
  std::atomic<uint64_t> late_ns;  // from a step command until the lane had a core
  // The episodes that have ended with a finite return, and their sums.
  std::atomic<uint64_t> episodes;
  std::atomic<uint64_t> episode_steps;
  std::atomic<double> episode_returns;
};

// Relaxed: a counter has one writer, and is only ever displayed.
template <class Number>
void add_to(std::atomic<Number>& counter, std::type_identity_t<Number> amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

enum class Op : uint8_t {
  kStep = 1,       // the action is in its row, or in the request record if its type is zero
  kReset = 2,      // the request is a tuple that starts with (seed, options), or empty
  kCall = 3,       // the request is a tuple that starts with a control::Call
  kTimedCall = 4,  // as kCall, but it may be part of a step, and so has a time limit
};

struct OpTraits {
  enum class Limit : uint8_t {
    kNone,
    kStepTimeout,
    kPatience
  };  // see client/src/recovery/watchdog.h

  bool is_call;     // it leaves the episode alone, and runs on its worker's main thread
  bool is_counted;  // in the statistics of steps
  Limit limit;
  bool is_repeated_after_a_hang;  // in the worker that replaces the one in which it hung
};

// Indexed by Op, after a row for zero, which a lane with nothing in hand shows.
// clang-format off
inline constexpr OpTraits kOps[] = {
    //               call   counted limit                          repeated
    /* none       */ {false, false, OpTraits::Limit::kStepTimeout, false},
    /* kStep      */ {false, true,  OpTraits::Limit::kStepTimeout, true},
    /* kReset     */ {false, false, OpTraits::Limit::kStepTimeout, true},
    /* kCall      */ {true,  false, OpTraits::Limit::kNone,        true},
    /* kTimedCall */ {true,  false, OpTraits::Limit::kPatience,    false},
};
// clang-format on

constexpr bool is_valid(Op op) { return op >= Op::kStep && op <= Op::kTimedCall; }
constexpr const OpTraits& traits_of(Op op) {
  return kOps[is_valid(op) ? static_cast<size_t>(op) : 0];
}
constexpr bool is_call(Op op) { return traits_of(op).is_call; }

enum class Autoreset : uint8_t { kNextStep = 0, kSameStep = 1, kDisabled = 2 };

// A command or its completion. Each command carries the settings of the trainer that sent it.
struct Entry {
  uint32_t begin = 0;
  uint32_t count = 0;
  Op op = Op::kStep;
  Autoreset autoreset = Autoreset::kNextStep;
  bool report_episodes = false;

  constexpr uint32_t end() const { return begin + count; }

  constexpr uint64_t pack() const {
    return uint64_t{begin} | uint64_t{count} << 28 | static_cast<uint64_t>(op) << 56 |
           static_cast<uint64_t>(autoreset) << 60 | uint64_t{report_episodes} << 62;
  }

  static constexpr Entry unpack(uint64_t bits) {
    constexpr uint64_t kIndex = (1U << 28) - 1;
    return {static_cast<uint32_t>(bits & kIndex), static_cast<uint32_t>(bits >> 28 & kIndex),
            static_cast<Op>(bits >> 56 & 15), static_cast<Autoreset>(bits >> 60 & 3),
            (bits >> 62 & 1) != 0};
  }
};

// Bits of a slot's status.
inline constexpr uint8_t kEnded = 1;   // the episode is over and no reset has followed
inline constexpr uint8_t kFailed = 2;  // the last command failed; its record says why
inline constexpr uint8_t kSpent = 4;   // the worker is past its memory limit, and did not reset

// A record's first bytes are in its slot. The rest is in the spill file, a memfd, in a chain of
// extents that the slot keeps for its later records. An extent is whole pages, and starts with the
// link to the next. A link is (first page << kExtentBits | pages), or zero for none.
//
// The file is no longer than what is in use, since `ulimit -f` limits a memfd's length too.
inline constexpr uint64_t kRequestSlotBytes = 256;
inline constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 33;
inline constexpr uint64_t kSpillPage = 4096;
inline constexpr int kExtentBits = 28;

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a lock cannot cross processes");
static_assert(sizeof(RingPositions) == 128 && offsetof(RingPositions, head) == 64);
static_assert(offsetof(Header, version) == 8 && offsetof(Header, size) == 16);
static_assert(offsetof(Header, commands) == 64 && offsetof(Header, counters) == 256);
static_assert(sizeof(Header) == 1600 && sizeof(WorkerBlock) == 256 && sizeof(LaneBlock) == 192);

}  // namespace envring
