#include "server/daemon/builder.h"

#include <algorithm>
#include <utility>

#include "shared/data_plane/batch.h"
#include "shared/system/machine.h"

namespace envring::server {
namespace {

using control::Role;

// The least private memory that a forked interpreter comes to hold.
constexpr double kPythonWorkerBytes = 4 << 20;
constexpr uint32_t kMaxThreads = 1024;

// Copies by packing and unpacking, since FlatBuffers' object API has no copy constructors.
template <class Object>
Object copy_of(const Object& object) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Object::TableType::Pack(builder, &object));
  Object copy;
  flatbuffers::GetRoot<typename Object::TableType>(builder.GetBufferPointer())->UnPackTo(&copy);
  return copy;
}

}  // namespace

void Builder::begin() {
  const bool native = threads_ = !request_.use_python;
  phase_ = native || request_.together ? Phase::kBuilding : Phase::kProbing;
  started_others_ = false;
  add(0, native ? request_.num_envs : 1, native ? Role::Native : Role::Python);
  if (request_.together && !native) start_others(worker_count(false));
}

void Builder::stop_waiting() {
  if (phase_ != Phase::kProbing || !may_stop_waiting_ || worker_count(false) == 1) return;
  start_others(worker_count(false));
}

Worker& Builder::add(uint32_t begin, uint32_t end, Role role) {
  Worker& worker = set_.add();
  worker.begin = begin;
  worker.end = end;
  worker.role = role;
  set_.start(worker, preload_);
  send_build(worker, begin, false);
  return worker;
}

void Builder::rebuild(Worker& worker) {
  set_.start(worker, preload_);
  send_build(worker, worker.begin, true);
}

void Builder::send_build(Worker& worker, uint32_t begin, bool rebuilt) {
  const bool looks = begin == 0 && (phase_ == Phase::kProbing ? may_use_threads_ : threads_);
  control::BuildT build;
  build.begin = begin;
  build.end = worker.end;
  build.num_envs = request_.num_envs;
  build.backend = request_.backend;
  build.looks = looks && request_.backend != control::Backend::Python;
  build.rebuilt = rebuilt;
  build.recipe = request_.recipe;
  build.max_memory = max_memory();
  build.keeps_changes = keeps_changes();
  build.is_alone = phase_ != Phase::kProbing && is_first_alone_ && worker.end - worker.begin == 1;
  worker.state = Worker::State::kBuilding;
  worker.link->send(Message(std::move(build)));
}

bool Builder::on_built(Worker& worker, control::BuiltT& built) {
  worker.state = Worker::State::kBuilt;
  if (reason.empty()) {
    reason = built.reason;
    surprising = built.surprising;
  }
  if (label.empty()) label = built.label;
  if (origin.empty()) origin = built.origin;
  if (phase_ == Phase::kProbing && worker.begin == 0) {
    on_probed(worker, built);
  } else if (worker.role == Role::Native || (request_.together && worker.begin == 0)) {
    take_facts(built);
  } else if (!built.packable && worker.end - worker.begin > 1 &&
             (threads_ || request_.workers == 0)) {
    // Env 0 was safe to share a worker and a later env is not, so start again without sharing.
    may_pack_ = false;
    start_over();
  }
  return set_.all(Worker::State::kBuilt);
}

void Builder::take_facts(control::BuiltT& built) {
  if (!built.spaces) throw ProtocolError("a worker reported no spaces");
  spaces_ = std::move(*built.spaces);
  cores_ = std::max(1U, built.cores);
  facts = built.value;
}

void Builder::on_probed(Worker& first, control::BuiltT& built) {
  take_facts(built);
  threads_ = built.threads;
  const bool is_known = threads_ || worker_count(built.packable) != set_.workers.size();
  if (started_others_ && is_known) {
    // Env 0 was only slow, and its envs are better placed than the other workers have them.
    may_stop_waiting_ = false;
    return stop_all();
  }
  phase_ = Phase::kBuilding;
  spread(first, built);
}

uint64_t Builder::worker_count(bool packable) const {
  if (threads_) return 1;
  uint64_t count = packable && may_pack_ ? cores_ : request_.num_envs;
  if (request_.workers != 0) count = request_.workers;
  if (request_.max_worker_memory != 0) count = request_.num_envs;
  return std::min<uint64_t>(count, request_.num_envs);
}

void Builder::start_others(uint64_t count) {
  const uint64_t envs = request_.num_envs;
  require_memory(kPythonWorkerBytes * static_cast<double>(count), request_.num_envs);
  started_others_ = true;
  for (uint64_t i = 1; i < count; ++i) add(envs * i / count, envs * (i + 1) / count, Role::Python);
}

void Builder::spread(Worker& first, const control::BuiltT& built) {
  const uint64_t count = worker_count(built.packable);
  preload_ = built.preload;
  is_first_alone_ = !built.packable;
  require_memory((Batch::bytes_per_env(spaces_) * request_.num_envs) +
                     (kPythonWorkerBytes * static_cast<double>(count)),
                 request_.num_envs);
  first.end = request_.num_envs / count;
  if (first.end > 1) send_build(first, 1, false);
  if (!started_others_) start_others(count);
}

void Builder::start_over() {
  may_use_threads_ = false;
  stop_all();
}

void Builder::stop_all() {
  phase_ = Phase::kStartingOver;
  reason.clear();
  for (Worker& worker : set_.workers) WorkerSet::stop(worker);
}

void Builder::on_stopped() {
  if (phase_ != Phase::kStartingOver || !set_.all(Worker::State::kGone)) return;
  set_.workers.clear();
  begin();
}

std::vector<Worker*> Builder::order() const {
  std::vector<Worker*> workers;
  workers.reserve(set_.workers.size());
  for (Worker& worker : set_.workers) workers.push_back(&worker);
  std::ranges::sort(workers, {}, &Worker::begin);
  return workers;
}

control::ShapeT Builder::shape() const {
  control::ShapeT shape;
  shape.num_envs = request_.num_envs;
  shape.cores = cores_;
  shape.spaces = std::make_unique<control::SpacesT>(copy_of(spaces_));
  for (const Worker* worker : order()) {
    auto& entry = *shape.workers.emplace_back(std::make_unique<control::WorkerShapeT>());
    entry.role = worker->role;
    entry.begin = worker->begin;
    entry.end = worker->end;
    entry.lanes = threads_ ? std::min({request_.workers != 0 ? request_.workers : cores_,
                                       worker->end, kMaxThreads})
                           : 1;
  }
  return shape;
}

}  // namespace envring::server
