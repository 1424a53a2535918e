// Decides which workers a new pool gets, and has them build its envs.
//
// A first Python worker builds env 0 and looks at it. Then either it takes all envs, for its
// threads to step, or the others go to more workers: packed if env 0 is known to be safe, else one
// each. Envs that must be built together skip that look. The others do not wait long for env 0
// either, since it may be waiting for them, as the host of a game does for its players.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/daemon/worker_set.h"

namespace envring::server {

class Builder {
 public:
  Builder(const control::CreateT& request, WorkerSet& set) : request_(request), set_(set) {}

  // The methods below throw TooLarge, std::system_error and ProtocolError.
  void begin();
  // Takes a worker's Built answer, and returns whether every worker is now built.
  bool on_built(Worker& worker, control::BuiltT& built);
  void on_stopped();
  // Starts the other workers, though env 0 is still being built.
  void stop_waiting();

  // Starts a worker in place of one that is gone.
  void rebuild(Worker& worker);

  // Once every worker is built: the shape, and the workers in its order.
  control::ShapeT shape() const;
  std::vector<Worker*> order() const;
  // The fields of those names in control::Serve.
  uint64_t max_memory() const { return threads_ ? 0 : request_.max_worker_memory; }
  bool keeps_changes() const {
    return request_.restarts || request_.max_worker_memory != 0 || !request_.name.empty();
  }

  bool started_over() const { return !may_use_threads_ || !may_stop_waiting_; }

  std::string label;
  std::string reason;  // these two are as in control::Attached
  bool surprising = false;
  std::vector<uint8_t> facts;
  std::vector<uint8_t> origin;

 private:
  enum class Phase { kProbing, kBuilding, kStartingOver };

  void on_probed(Worker& first, control::BuiltT& built);
  void take_facts(control::BuiltT& built);
  uint64_t worker_count(bool packable) const;
  void start_others(uint64_t count);
  void spread(Worker& first, const control::BuiltT& built);
  Worker& add(uint32_t begin, uint32_t end, control::Role role);
  void send_build(Worker& worker, uint32_t begin, bool rebuilt);
  // Begins again once the present workers have stopped. After start_over(), none has threads.
  void stop_all();
  void start_over();

  const control::CreateT& request_;
  WorkerSet& set_;
  Phase phase_ = Phase::kProbing;
  bool threads_ = false;  // whether one worker's threads step all envs
  bool may_use_threads_ = true;
  bool is_first_alone_ = false;
  bool may_pack_ = true;
  bool may_stop_waiting_ = true;
  bool started_others_ = false;
  uint32_t cores_ = 1;
  std::vector<std::string> preload_;
  control::SpacesT spaces_;
};

}  // namespace envring::server
