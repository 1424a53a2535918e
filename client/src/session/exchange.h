// The trainer's end of the data plane: it sends commands, and knows who owns each slot.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "shared/data_plane/batch.h"

namespace envring::client {

enum class SlotState : uint8_t {
  kIdle,   // the trainer owns the slot
  kBusy,   // the worker owns the slot
  kReady,  // completed, and not yet handed to the user
};

class Exchange {
 public:
  // With `max_in_flight`, unless it is zero, commands queue here so that no more envs run at once.
  Exchange(Batch& batch, uint32_t max_in_flight);

  // Pushes a command, whose slots must be idle. Workers may not notice it before ring().
  void push(const Entry& command);
  void ring();
  // Marks what has completed as ready. Throws ProtocolError.
  void collect();
  // Collects until `missing` more slots are ready, the server sends an event, a signal arrives or
  // the timeout passes.
  void wait(uint32_t missing, uint32_t events_seen, Nanos timeout);

  // Sets the state of slots, none of which may be with a live worker.
  void set(uint32_t begin, uint32_t end, SlotState state);
  // Marks an idle slot as ready, after the trainer has filled it with the result of `op` itself.
  void complete(uint32_t slot, Op op);
  // Makes a worker's slots idle, and starts its rings again. Call it when the worker is given up,
  // and again once it has been replaced.
  void restart(size_t worker);

  SlotState state(uint32_t slot) const { return states_[slot]; }
  Op last_op(uint32_t slot) const { return ops_[slot]; }
  uint32_t busy() const { return busy_; }
  uint32_t ready() const { return ready_; }
  uint32_t in_flight(size_t worker) const { return ends_[worker].in_flight; }
  uint32_t pending() const { return busy_ + ready_; }
  // The first slot from `begin` on that has this state, or the number of slots.
  uint32_t find(SlotState state, uint32_t begin) const;
  size_t worker_of(uint32_t slot) const;
  size_t lanes_at_work() const;
  // Since the last call: how long waits went on after their completions had come.
  Nanos take_lateness() { return std::exchange(lateness_, 0); }

 private:
  struct End {
    explicit End(const WorkerView& view);
    RingProducer commands;
    std::vector<RingConsumer> completions;
    uint32_t in_flight = 0;
    bool pushed = false;
  };

  // Whether a worker that has work was last seen on the trainer's core.
  bool shares_core() const;
  void submit(Entry command);
  void submit_queued();

  Batch& batch_;
  std::vector<End> ends_;
  std::vector<SlotState> states_;
  std::vector<Op> ops_;
  uint32_t busy_ = 0;
  uint32_t ready_ = 0;
  uint32_t max_in_flight_;
  std::deque<Entry> queued_;
  Nanos lateness_ = 0;
};

}  // namespace envring::client
