// A trainer's hold on a pool. envring::Pool and both Python faces are thin layers over this.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/src/connection.h"
#include "client/src/exchange.h"
#include "client/src/watchdog.h"
#include "shared/value.h"

namespace envring::client {

class Recovery;

struct Settings {
  Autoreset autoreset = Autoreset::kNextStep;
  bool report_episodes = false;
  Nanos step_timeout = 0;  // zero for none
  bool restart = false;
  uint32_t max_in_flight = 0;
  std::function<void(const std::string&)> warn;
  // Gets each Tap, and may take its descriptors. If they just close, `envring record` reports a
  // refusal.
  std::function<void(Message&)> on_tap = [](Message&) {};
};

// What a trainer gets when it asks for a pool.
struct Grant {
  // Makes a pool. `template_socket` is that of a template that the client has started, if any.
  static Grant create(std::unique_ptr<Connection> connection, control::CreateT request,
                      Fd template_socket);
  static Grant attach(std::unique_ptr<Connection> connection, const std::string& name,
                      const std::string& settings);

  std::unique_ptr<Connection> connection;
  Message attached;
};

class Session {
 public:
  Session(Grant grant, Settings settings);
  ~Session();

  const control::AttachedT& pool() const { return *attached_.body.AsAttached(); }
  bool is_native() const { return pool().backend == control::Backend::Native; }
  const std::shared_ptr<Batch>& shared_batch() const { return batch_; }
  Batch& batch() const { return *batch_; }
  const Exchange& exchange() const { return exchange_; }
  Settings& settings() { return settings_; }
  Connection& connection() { return *connection_; }
  bool forked() const { return guard_.forked(); }

  // Throws if the pool can no longer be used.
  void check_usable();
  // Throws std::invalid_argument unless each env exists, is idle and is named once.
  void check_idle(std::span<const uint32_t> envs);
  // Whether a step would come before the env's first reset, where we and not the env must say so.
  bool needs_reset(uint32_t env) const { return unreset_ > 0 && was_reset_[env] == 0; }
  bool any_needs_reset() const { return unreset_ > 0; }

  // Copies a row of `type` for each of `envs`, or for all envs if it is empty. For native envs it
  // first checks them all, and throws std::invalid_argument.
  void write_actions(uint8_t type, const void* rows, std::span<const uint32_t> envs);

  // The slots must be idle, with their requests written.
  void send(Op op, uint32_t begin, uint32_t end);
  void send(Op op, std::span<const uint32_t> slots);
  // Until `count` slots are ready. False if the deadline came first; the commands stay pending.
  bool wait(uint32_t count, Nanos deadline = kNever);
  // Hands the ready slots to the user, so they become idle.
  std::span<const uint32_t> take();
  // The same when all envs are ready.
  void take_all();
  // First-ready: waits for `min_envs` of the pending steps, and takes all that are ready.
  std::span<const uint32_t> receive(uint32_t min_envs, Nanos deadline = kNever);
  // Sends, waits for and takes just these slots, while other steps may be pending.
  void run(Op op, std::span<const uint32_t> slots);
  // Waits for whatever is pending, and drops its results.
  void drain();
  // The same for only the calls that an interrupt left behind.
  void drain_calls();
  // Whether drain() would have nothing to do.
  bool is_at_rest() const;

  // The first of these slots whose command failed.
  std::optional<uint32_t> first_failed(std::span<const uint32_t> slots) const;
  // Valid until the next call.
  std::string_view record(uint32_t slot) { return batch_->results.read(slot, buffer_); }
  std::span<const uint32_t> all_envs() const { return all_; }

  // The envs have been put in a state as whole as a reset's, and their rows show it.
  void count_as_reset();

  bool can_replace_workers() const { return recovery_ != nullptr; }
  // Only if it can.
  Recovery& recovery() { return *recovery_; }

  Value stats();
  // Ends the pool or the attachment. The segment stays mapped.
  void close(std::optional<double> grace_seconds = std::nullopt);

 private:
  friend class Recovery;

  void push(Op op, uint32_t begin, uint32_t end);
  // One bounded wait for `missing` slots, then a look at the server and the watchdog.
  void wait_once(uint32_t missing, Nanos deadline);
  void read_notices();
  void on_stuck(const Watchdog::Stuck& stuck);
  void handle_deaths();
  void await(std::span<const uint32_t> slots);
  void replace(size_t worker, bool gently, const std::string& reason);
  void finish(uint32_t begin, uint32_t end);
  void count_steps(uint32_t steps);

  Settings settings_;
  std::shared_ptr<Connection> connection_;  // a wait shares it, in case a signal handler closes us
  Message attached_;
  std::shared_ptr<Batch> batch_;
  ForkGuard guard_{[this] { batch_->spill.reset(); }};
  Exchange exchange_;
  std::optional<Watchdog> watchdog_;
  std::unique_ptr<Recovery> recovery_;

  std::vector<std::string> deaths_;  // for each worker, why it is dead, or nothing
  bool any_death_ = false;
  std::optional<control::FailureT> ended_;  // why the whole pool is
  bool crash_loop_ = false;                 // then the server still has it
  uint32_t notices_seen_ = 0;
  Nanos next_look_ = 0;

  std::vector<uint8_t> was_reset_;
  uint32_t unreset_ = 0;
  std::vector<uint32_t> all_;
  std::vector<uint32_t> taken_;
  std::vector<uint8_t> marks_;
  std::string buffer_;
  Nanos sent_at_ = 0;  // zero unless steps are pending
  Nanos taken_at_ = 0;
};

}  // namespace envring::client
