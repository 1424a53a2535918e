// A trainer's hold on a pool. envring::Pool and the Python bindings are thin layers over this.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/src/recovery/recovery.h"
#include "client/src/session/action_rules.h"
#include "client/src/session/openmp_brake.h"
#include "client/src/session/step_meter.h"

namespace envring::client {

// What a trainer gets when it asks for a pool.
struct Grant {
  // Makes a pool. `template_socket` is that of a template that the client has started, if any.
  static Grant create(std::unique_ptr<Connection> connection, control::CreateT request,
                      Fd template_socket);
  static Grant attach(std::unique_ptr<Connection> connection, const std::string& name,
                      const std::string& settings, bool renews = false);

  std::unique_ptr<Connection> connection;
  Message attached;
};

class Session {
 public:
  Session(Grant grant, Settings settings);
  ~Session();

  const control::AttachedT& pool() const { return *attached_.body.AsAttached(); }
  // Whether the pool has a native worker, and so no Python envs.
  bool is_native() const { return batch_->workers[0].role == control::Role::Native; }
  const std::shared_ptr<Batch>& shared_batch() const { return batch_; }
  Batch& batch() const { return *batch_; }
  const Exchange& exchange() const { return exchange_; }
  const ActionRules& action_rules() const { return action_rules_; }
  Settings& settings() { return settings_; }
  Connection& connection() { return waiter_.connection(); }
  LostEpisodes& lost_episodes() { return recovery_.episodes(); }
  PoolState state() const { return supervisor_.state(); }
  bool forked() const { return guard_.forked(); }

  // Whether check_usable() would return at once.
  bool is_well() const {
    return supervisor_.all_well() && !forked() && !waiter_.has_events() && !waiter_.is_in_attempt();
  }
  // Replaces the workers that are lost. Throws if the pool can no longer be used.
  void check_usable();
  // Throws std::invalid_argument unless each env exists, is idle and is named once.
  void check_idle(std::span<const uint32_t> envs);
  // Whether the env has never been reset, in a pool where the client and not the env refuses its
  // step.
  bool needs_reset(uint32_t env) const { return any_needs_reset() && was_reset_[env] == 0; }
  bool any_needs_reset() const { return unreset_ > 0 && insists_on_reset_; }
  bool were_all_reset() const { return unreset_ == 0; }
  // Refuses the steps of these envs until they are reset again.
  void require_reset(std::span<const uint32_t> envs);

  // Copies a row of `type` for each of `envs`, once the action rules have passed them all.
  void write_actions(uint8_t type, const void* rows, std::span<const uint32_t> envs);

  // Sends a command to `envs`, which must be idle and have their requests written.
  void send(Op op, std::span<const uint32_t> envs);
  // As send(), for resets that receive() returns. Each then looks like a next-step autoreset.
  void start_resets(std::span<const uint32_t> envs);
  // Whether the env has a step, or such a reset, that receive() has yet to return.
  bool is_stepping(uint32_t env) const;
  // Sets Settings::episodic. With `replaces`, a lost worker is replaced even with no `restart`.
  void set_episodic(bool episodic, bool replaces);
  // Waits for all that is pending, and hands it to the user, so that all envs become idle. False if
  // the deadline came first; the commands then stay pending.
  bool finish_all(Nanos deadline = kNever);
  // As finish_all(), but drops the results.
  void drain();
  // First-ready: waits for `min_envs` of the pending steps, and takes all that are ready. If one
  // has failed it takes only that, so that its error loses no other env's result.
  std::span<const uint32_t> receive(uint32_t min_envs, Nanos deadline = kNever);
  // Sends, waits for and takes just these envs, while other steps may be pending.
  void run(Op op, std::span<const uint32_t> envs);
  // Waits for the calls and resets that an interrupt left behind, and drops their results.
  void drain_calls();

  // The Failure of the first of these slots whose command failed.
  std::optional<control::FailureT> first_failure(std::span<const uint32_t> slots);
  // Throws the first_failure() of these slots, if there is one.
  void check_results(std::span<const uint32_t> slots);
  // The slot's result record, valid until the next call.
  std::string_view record(uint32_t slot) { return batch_->results.read(slot, buffer_); }
  // Frees the memory that a large record has taken.
  void forget_records() { trim(buffer_); }
  std::span<const uint32_t> all_envs() const { return all_; }
  bool is_all(std::span<const uint32_t> envs) const {
    return envs.data() == all_.data() && envs.size() == all_.size();
  }

  // Counts all envs as reset, after their state and their rows were set in another way.
  void count_as_reset();

  Value stats();
  // Ends the pool or the attachment, and returns whether the server has confirmed that. Pending
  // commands get `step_limit` to finish, and the envs then get `limit` to close. If on_tick throws,
  // the workers are killed. The segment stays mapped while this object lives.
  bool close(std::optional<Nanos> step_limit = std::nullopt,
             std::optional<Nanos> limit = std::nullopt);

 private:
  // Waits until `count` slots are ready. Returns false if the deadline came first.
  bool wait(uint32_t count, Nanos deadline = kNever);
  // Lets the pending commands finish, unless the trainer has already given up a wait for them.
  void finish_commands(Nanos limit);
  void await(std::span<const uint32_t> envs);
  // Hands the ready envs to the user.
  std::span<const uint32_t> take();
  void finish(uint32_t begin, uint32_t end);
  void count_steps(uint32_t steps);

  Settings settings_;
  Message attached_;
  std::shared_ptr<Batch> batch_;
  ForkGuard guard_{[this] { batch_->spill.reset(); }};
  Exchange exchange_;
  Supervisor supervisor_;
  EventWaiter waiter_;
  Recovery recovery_{*batch_, exchange_, supervisor_, waiter_, settings_};
  ActionRules action_rules_;
  StepMeter meter_{batch_->header->counters};
  RolloutCredit rollout_;
  OpenMpBrake brake_;

  std::vector<uint8_t> was_reset_;
  uint32_t unreset_;
  bool insists_on_reset_;
  bool gave_up_waiting_ = false;  // whether the last wait ended in an error or a timeout
  std::vector<uint32_t> all_;
  std::vector<uint32_t> taken_;
  std::vector<uint8_t> marks_;
  std::vector<uint8_t> is_started_;  // whether the env's last reset came from start_resets()
  std::string buffer_;
};

}  // namespace envring::client
