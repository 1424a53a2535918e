#include "client/src/session/exchange.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "shared/data_plane/doorbell.h"

namespace envring::client {
namespace {

constexpr Nanos kBusySpin = 20 * kMicrosecond;
constexpr Nanos kYieldingSpin = 500 * kMicrosecond;

}  // namespace

Exchange::End::End(const WorkerView& view) : commands(view.commands) {
  for (const LaneView& lane : view.lanes) completions.emplace_back(lane.completions);
}

Exchange::Exchange(Batch& batch, uint32_t max_in_flight)
    : batch_(batch),
      ends_(batch.workers.begin(), batch.workers.end()),
      states_(batch.num_envs, SlotState::kIdle),
      ops_(states_.size(), Op::kCall),
      max_in_flight_(max_in_flight < batch.lane_count() ? max_in_flight : 0) {}

size_t Exchange::lanes_at_work() const {
  // Only a pool's sole worker has helper lanes. Relaxed: this only tunes a wait.
  return ends_.size() + batch_.workers[0].block->helpers.load(std::memory_order_relaxed);
}

bool Exchange::shares_core() const {
  for (size_t worker = 0; worker < ends_.size(); ++worker) {
    if (ends_[worker].in_flight > 0 && is_on_this_core(batch_.workers[worker].block->sleeper))
      return true;
  }
  return false;
}

size_t Exchange::worker_of(uint32_t slot) const {
  return std::ranges::upper_bound(batch_.workers, slot, {}, &WorkerView::end) -
         batch_.workers.begin();
}

uint32_t Exchange::find(SlotState state, uint32_t begin) const {
  const void* found =
      std::memchr(states_.data() + begin, static_cast<int>(state), states_.size() - begin);
  return found == nullptr ? states_.size() : static_cast<const SlotState*>(found) - states_.data();
}

void Exchange::push(const Entry& command) {
  std::fill_n(&states_[command.begin], command.count, SlotState::kBusy);
  std::fill_n(&ops_[command.begin], command.count, command.op);
  busy_ += command.count;
  if (max_in_flight_ == 0) return submit(command);
  Entry one = command;
  one.count = 1;
  for (; one.begin < command.end(); ++one.begin) queued_.push_back(one);
  submit_queued();
}

void Exchange::submit(Entry command) {
  const uint32_t end = command.end();
  for (size_t worker = worker_of(command.begin); command.begin < end; ++worker) {
    command.count = std::min(end, batch_.workers[worker].end) - command.begin;
    if (!ends_[worker].commands.push(command.pack())) throw ProtocolError("a command ring is full");
    ends_[worker].in_flight += command.count;
    ends_[worker].pushed = true;
    command.begin += command.count;
  }
}

void Exchange::submit_queued() {
  while (!queued_.empty() && busy_ - queued_.size() < max_in_flight_) {
    submit(queued_.front());
    queued_.pop_front();
  }
}

void Exchange::ring() {
  const Doorbell doorbell(batch_.header->commands);
  publish_core(batch_.header->trainer);
  doorbell.announce(1);
  uint32_t sleepers = 0;
  for (size_t worker = 0; worker < ends_.size(); ++worker) {
    if (!std::exchange(ends_[worker].pushed, false)) continue;
    if (Doorbell::is_asleep(batch_.workers[worker].block->sleeper))
      sleepers |= Doorbell::bit_of(worker);
  }
  if (sleepers != 0) doorbell.wake(sleepers);
}

void Exchange::collect() {
  for (size_t worker = 0; worker < ends_.size(); ++worker) {
    End& end = ends_[worker];
    for (size_t lane = 0; end.in_flight > 0 && lane < end.completions.size(); ++lane) {
      while (const std::optional<uint64_t> packed = end.completions[lane].peek()) {
        const Entry done = Entry::unpack(*packed);
        if (!batch_.workers[worker].holds(done) || done.count > end.in_flight ||
            std::count(&states_[done.begin], &states_[done.begin] + done.count, SlotState::kBusy) !=
                done.count) {
          throw ProtocolError("a worker completed envs that it was not sent");
        }
        end.completions[lane].pop();
        std::fill_n(&states_[done.begin], done.count, SlotState::kReady);
        end.in_flight -= done.count;
        busy_ -= done.count;
        ready_ += done.count;
      }
    }
  }
  if (!queued_.empty()) {
    submit_queued();
    ring();
  }
}

void Exchange::wait(uint32_t missing, uint32_t events_seen, Nanos timeout) {
  // Workers push a completion and then count it. So the collect() below finds all that this count
  // includes, and the target may be reached early but never late.
  const Doorbell doorbell(batch_.header->completions);
  const uint32_t counted = doorbell.count();
  const uint32_t wanted = ready_ + missing;
  collect();
  if (ready_ >= wanted) return;
  const uint32_t target = counted + (queued_.empty() ? wanted - ready_ : 1);
  const auto stirred = [&] {
    // Relaxed: the event itself comes through the socket.
    return Doorbell::reached(doorbell.count(), target) ||
           batch_.header->events.load(std::memory_order_relaxed) != events_seen;
  };

  // Unless a core is spare, even a yielding trainer is in the workers' way: it halves their speed.
  const bool spins = lanes_at_work() < batch_.cores && !shares_core();
  const Nanos start = now();
  if (!spins || !spin_until(stirred, {kBusySpin, 0})) {
    if (!spins || !spin_until(stirred, {0, kYieldingSpin}))
      doorbell.sleep(batch_.header->trainer, Doorbell::kEveryone, target, timeout, stirred);
    publish_core(batch_.header->trainer);
    if (Doorbell::reached(doorbell.count(), target)) lateness_ += doorbell.lateness(start, now());
  }
  collect();
}

void Exchange::set(uint32_t begin, uint32_t end, SlotState state) {
  const auto first = states_.begin() + begin;
  const auto last = states_.begin() + end;
  const auto ready = static_cast<uint32_t>(std::count(first, last, SlotState::kReady));
  if (ready < end - begin) busy_ -= std::count(first, last, SlotState::kBusy);
  ready_ += (state == SlotState::kReady ? end - begin : 0) - ready;
  std::fill(first, last, state);
}

void Exchange::complete(uint32_t slot, Op op) {
  set(slot, slot + 1, SlotState::kReady);
  ops_[slot] = op;
}

void Exchange::restart(size_t worker) {
  const WorkerView& view = batch_.workers[worker];
  std::erase_if(queued_, [&](const Entry& entry) { return view.holds(entry); });
  set(view.begin, view.end, SlotState::kIdle);
  ends_[worker] = End(view);
}

}  // namespace envring::client
