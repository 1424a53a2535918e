// Keeps the record of what trainers have changed in each env, and gives it to a new worker's envs.
//
// The record is in the segment, so it outlives workers and trainers. It is a dict of encoded calls,
// by keys, in the order in which to repeat them. A later entry replaces one with the same key, so
// the record does not grow with the number of calls. A rebuild replaces all entries, and a loaded
// state all but that of a rebuild.
//
// Call::Replay repeats an env's record. A new worker also does that before it first touches the
// env.
#pragma once

#include <memory>
#include <vector>

#include "server/worker/envs.h"
#include "shared/values/value.h"

namespace envring::worker {

class RecordedEnvs final : public Envs {
 public:
  // The key of what a worker hands over to its successor, which takes it only once.
  static constexpr const char* kHandOver = "hand-over";

  explicit RecordedEnvs(Envs& envs) : envs_(envs) {}

  Message build(const control::BuildT& request) override { return envs_.build(request); }
  void bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) override;
  void step(const Entry& range) override { envs_.step(range); }
  void reset(uint32_t env, std::string_view request) override;
  void call(uint32_t env, std::string_view request) override;
  Episode& episode(uint32_t env) override { return envs_.episode(env); }
  bool needs_main_thread() const override { return envs_.needs_main_thread(); }
  void set_waiting(bool waiting) override { envs_.set_waiting(waiting); }
  void on_idle() override { envs_.on_idle(); }

 private:
  // Returns false if a call has failed, whose error is then the env's result.
  bool replay_if_due(uint32_t env);
  void record(uint32_t env, std::string_view request);
  Value record_of(uint32_t env) const;
  void add(uint32_t env, const Value& record, const std::vector<Change>& changes) const;
  bool has_failed(uint32_t env) const { return (batch_->status[env] & kFailed) != 0; }

  Envs& envs_;
  std::shared_ptr<Batch> batch_;
  std::vector<uint8_t> is_due_;
};

}  // namespace envring::worker
