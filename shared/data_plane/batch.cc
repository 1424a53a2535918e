#include "shared/data_plane/batch.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "control_generated.h"
#include "shared/system/machine.h"
#include "shared/values/codec.h"

namespace envring {
namespace {

constexpr uint64_t kMaxSegmentBytes = uint64_t{1} << 46;
constexpr uint32_t kMaxLanes = 4096;

uint64_t bounded_product(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxSegmentBytes) {
    throw TooLarge("the pool needs more memory than any machine has. Use fewer envs.");
  }
  return product;
}

uint64_t round_to_line(uint64_t bytes) {
  return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// Hands out consecutive pieces of the segment, each on cache lines of its own.
class Carver {
 public:
  explicit Carver(char* base) : base_(base) {}

  template <class T>
  T* take(uint64_t count) {
    const uint64_t start = used_;
    used_ = bounded_product(1, used_ + round_to_line(bounded_product(count, sizeof(T))));
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + start);
  }
  uint64_t used() const { return used_; }

 private:
  char* base_;
  uint64_t used_ = 0;
};

Column column_of(const control::LeafT* leaf, uint64_t element_bytes = 0) {
  if (leaf == nullptr) throw ProtocolError("a space lacks a leaf");
  Column column;
  if (leaf->kind == control::SpaceKind::Other) return column;
  if (leaf->type > ENVRING_FLOAT64 || size_of_type(leaf->type) == 0 ||
      leaf->shape.size() >= kMaxDims) {
    throw ProtocolError("a space has an unknown type or too many dimensions");
  }
  column.type = leaf->type;
  column.shape = leaf->shape;
  column.elements = 1;
  for (const uint64_t length : leaf->shape)
    column.elements = bounded_product(column.elements, length);
  column.stride = column.elements * (element_bytes != 0 ? element_bytes : size_of_type(leaf->type));
  return column;
}

uint64_t observation_bytes(const control::SpacesT& spaces) {
  uint64_t bytes = 0;
  for (const auto& leaf : spaces.observation) bytes += column_of(leaf.get()).stride;
  return bytes;
}

// Room for two infos and a final observation. Images spill, which happens once an episode.
uint64_t result_slot_bytes(const control::SpacesT& spaces) {
  const uint64_t observation = observation_bytes(spaces);
  return round_to_line(1024 + (observation <= 8192 ? observation : 0)) | kCacheLine;
}

void check(const control::ShapeT& shape) {
  bool valid = shape.spaces != nullptr && shape.num_envs > 0 && shape.num_envs <= kMaxEnvs;
  uint32_t next = 0;
  for (const auto& worker : shape.workers) {
    const bool fits_role = worker->role <= control::Role::MAX && worker->end <= shape.num_envs;
    valid = valid && fits_role && worker->begin == next && worker->end > next &&
            worker->lanes > 0 && worker->lanes <= kMaxLanes;
    next = worker->end;
  }
  if (!valid || next < shape.num_envs) {
    throw ProtocolError("the shape of the pool is not a valid one");
  }
}

}  // namespace

bool WorkerView::idle() const {
  // Acquire: a lane sets `working` before the head passes its command and clears it after its
  // completion, both with release. So a command that is still in hand shows in one or the other.
  if (commands.positions->head.load(std::memory_order_acquire) != commands.positions->tail.load()) {
    return false;
  }
  return std::ranges::all_of(lanes, [](const LaneView& lane) {
    return lane.block->working.load(std::memory_order_acquire) == 0;
  });
}

void WorkerView::clear() const {
  commands.clear();
  block->sleeper.asleep.store(0);
  block->sleeper.core.store(0);
  block->stop.store(0);
  block->helpers.store(0);
  block->debugging.store(0);
  block->building.store(0);
  for (const LaneView& lane : lanes) {
    lane.completions.clear();
    lane.block->working.store(0);
  }
}

std::string describe_envs(uint32_t begin, uint32_t end) {
  if (end - begin == 1) return "env " + std::to_string(begin);
  return "envs " + std::to_string(begin) + "-" + std::to_string(end - 1);
}

double Batch::bytes_per_env(const control::SpacesT& spaces) {
  constexpr uint64_t kSmallRows = 113;
  return static_cast<double>(observation_bytes(spaces) + column_of(spaces.action.get(), 8).stride +
                             kRequestSlotBytes + result_slot_bytes(spaces) + kSmallRows);
}

uint64_t Batch::lay_out(const control::ShapeT& shape, char* base) {
  check(shape);
  num_envs = shape.num_envs;
  cores = std::max(1U, shape.cores);
  const uint64_t slots = num_envs;
  Carver carver(base);
  header = carver.take<Header>(1);

  workers.assign(shape.workers.size(), {});
  for (WorkerView& worker : workers) worker.block = carver.take<WorkerBlock>(1);
  for (size_t i = 0; i < workers.size(); ++i) {
    workers[i].role = shape.workers[i]->role;
    workers[i].begin = shape.workers[i]->begin;
    workers[i].end = shape.workers[i]->end;
    workers[i].lanes.resize(shape.workers[i]->lanes);
    for (LaneView& lane : workers[i].lanes) lane.block = carver.take<LaneBlock>(1);
  }
  for (WorkerView& worker : workers) {
    const uint64_t capacity = std::bit_ceil(std::max<uint64_t>(worker.end - worker.begin, 64));
    // Each block starts with the positions of its ring.
    const auto ring = [&](auto* block) {
      return RingMemory{reinterpret_cast<RingPositions*>(block),
                        carver.take<std::atomic<uint64_t>>(capacity), capacity};
    };
    worker.commands = ring(worker.block);
    for (LaneView& lane : worker.lanes) lane.completions = ring(lane.block);
  }

  const auto place = [&](Column column) {
    column.data = carver.take<char>(bounded_product(slots, column.stride));
    return column;
  };
  const auto records = [&](uint64_t slot_bytes) {
    auto* sizes = carver.take<uint64_t>(slots);
    auto* links = carver.take<uint64_t>(slots);
    return Records(sizes, links, carver.take<char>(slots * slot_bytes), slot_bytes,
                   Spill(spill.get(), header == nullptr ? nullptr : &header->spill_end));
  };
  actions = place(column_of(shape.spaces->action.get(), 8));
  action_types = carver.take<uint8_t>(slots);
  requests = records(kRequestSlotBytes);

  observations.clear();
  for (const auto& leaf : shape.spaces->observation) {
    observations.push_back(place(column_of(leaf.get())));
  }
  rewards = carver.take<double>(slots);
  reward_types = carver.take<uint8_t>(slots);
  terminated = carver.take<uint8_t>(slots);
  truncated = carver.take<uint8_t>(slots);
  status = carver.take<uint8_t>(slots);
  results = records(result_slot_bytes(*shape.spaces));
  step_ns = carver.take<std::atomic<float>>(slots);
  changes_ = {records(0), records(0)};
  current_changes_ = carver.take<std::atomic<uint8_t>>(slots);
  return carver.used();
}

Fd Batch::create_segment(const control::ShapeT& shape) {
  const uint64_t size = Batch().lay_out(shape, nullptr);
  require_memory(static_cast<double>(size), shape.num_envs);
  Fd fd = Segment::create(size);
  const Segment segment(fd.get(), size);
  auto* header = reinterpret_cast<Header*>(segment.data());
  header->magic = kSegmentMagic;
  header->version = kProtocolVersion;
  header->size = size;
  return fd;
}

Batch::Batch(const control::ShapeT& shape, int segment, Fd spill_file)
    : spill(std::move(spill_file)) {
  const uint64_t size = lay_out(shape, nullptr);
  lay_out(shape, segment_.emplace(segment, size).data());
  if (header->magic != kSegmentMagic || header->version != kProtocolVersion ||
      header->size != size) {
    throw ProtocolError("the segment's header is not that of this version of envring");
  }
}

void Batch::copy_rows(uint32_t env, std::string& rows) const {
  rows.clear();
  for (const Column& leaf : observations) rows.append(leaf.row(env), leaf.stride);
}

void Batch::set_rows(uint32_t env, std::string_view rows) const {
  for (const Column& leaf : observations) rows.remove_prefix(rows.copy(leaf.row(env), leaf.stride));
}

void Batch::clear_outcome(uint32_t env) const {
  rewards[env] = 0;
  reward_types[env] = ENVRING_FLOAT64;
  terminated[env] = truncated[env] = 0;
}

void Batch::append_final_rows(uint32_t env) const {
  uint64_t bytes = 0;
  for (const Column& leaf : observations) bytes += leaf.stride;
  std::string head;  // short enough never to allocate
  Writer writer(head);
  writer.part(Part::kFinalRows);
  writer.open(Kind::kBytes, bytes);
  results.append(env, head);
  for (const Column& leaf : observations) results.append(env, {leaf.row(env), leaf.stride});
}

std::string Batch::read_changes(uint32_t env) const {
  std::string buffer;
  return std::string(changes_[current_changes_[env].load() & 1].read(env, buffer));
}

void Batch::write_changes(uint32_t env, std::string_view record) const {
  const uint8_t old = current_changes_[env].load() & 1;
  changes_[1 - old].assign(env, record);
  current_changes_[env].store(1 - old);
  changes_[old].clear(env);
}

size_t Batch::lane_count() const {
  size_t count = 0;
  for (const WorkerView& worker : workers) count += worker.lanes.size();
  return count;
}

}  // namespace envring
