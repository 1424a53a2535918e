// A session as Python holds it: envring._client.Handle.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/bindings/turn_lock.h"
#include "client/bindings/unpacker.h"
#include "client/src/session/session.h"

namespace envring::python {

// Lets Python run its signal handlers during a wait, with or without the GIL. Throws what they
// raise.
void check_signals();

// The GIL is released during every wait. A call's request is a tuple that starts with an
// envring._core.Call. With `timed` it is sent as Op::kTimedCall.
class Handle {
 public:
  using Envs = std::vector<uint32_t>;

  // `calls` encodes the arguments of calls and resets, and `codec` all else.
  Handle(client::Grant grant, client::Settings settings, ObjectCodec codec, ObjectCodec calls);

  // The server's description of the pool.
  nb::dict describe();
  // Must come before the first step or reset.
  void set_hooks(nb::object hooks, bool report_episodes);
  // For the steps that are sent from now on.
  void set_autoreset(int mode) { take_turn()->settings().autoreset = static_cast<Autoreset>(mode); }
  void set_episodic(bool episodic, bool replaces) { take_turn()->set_episodic(episodic, replaces); }
  void require_reset(const Envs& envs) { take_turn()->require_reset(envs); }

  // Sends a step to `envs`, or to all after dropping what is pending. Sends nothing and returns
  // false unless `actions` is an array that fits the rows as it is.
  bool send_rows(nb::handle actions, const std::optional<Envs>& envs);
  // A whole step of all envs, in one turn of the hooks' lock. It does nothing and returns None if
  // send_rows() would, if anything is pending, or if a clip is being taken.
  nb::object try_step(nb::handle actions, bool views, bool by_key);
  // As send_rows(), for a list with each env's action. For native envs, each action is an array.
  void send_each(const nb::list& actions, const std::optional<Envs>& envs);
  // send_resets() and send_calls() first drop what is pending.
  void send_resets(Envs envs, const nb::list& requests);
  void send_calls(const nb::list& requests, bool timed);

  // receive_all() and replies() wait for what was last sent to all envs, and return None if
  // `timeout` seconds pass first.
  nb::object receive_all(std::optional<double> timeout, bool views);
  nb::object replies(std::optional<double> timeout);
  // First-ready stepping: waits for `min_envs` results. After `timeout` seconds, returns those that
  // are ready, or None.
  nb::object receive(uint32_t min_envs, std::optional<double> timeout);
  // Leaves other envs' steps pending.
  nb::list call(const Envs& envs, const nb::list& requests, bool timed);

  // Resets idle envs while others may be stepping, and returns their results.
  nb::object reset_some(const Envs& envs, const nb::list& requests);
  // As reset_some(), but receive() returns the results.
  void start_resets(const Envs& envs, const nb::list& requests);
  // The envs whose steps or started resets have been sent and not received.
  Envs stepping() const;
  // The idle envs whose next step is a reset, and so takes no action.
  Envs resetting() const;
  // The content of a snapshot: see client/src/saving/env_state.h.
  nb::object save(bool only_to_undo);
  nb::bytes snapshot();
  // It empties `content`, so that a large state is in memory as few times as can be.
  nb::object load(nb::dict content);
  bool were_all_reset() const { return opened()->session.were_all_reset(); }
  // Returns a dict of parameters for each env.
  nb::object get_parameters(const Envs& envs);
  void check_parameters(const Envs& envs, const nb::list& values);
  void set_parameters(const Envs& envs, const nb::list& values);

  // These three are called without the GIL, and return false where Python has to do the work.
  // `write` and `read` may return false to the same effect.
  using Access = std::function<bool(client::Session&)>;
  // Sends a step to all envs, once `write` has written their actions.
  bool send_unattended(const Access& write);
  // Waits for that step. After false, receive_all() gives its results.
  bool receive_unattended(const Access& read);
  // Lets `read` see the latest observations of an idle pool.
  bool read_rows_unattended(const Access& read);

  // See LostEpisodes::inherit(). `rows` has bytes for each env.
  void inherit(const nb::list& rows, const std::vector<bool>& ended, const std::string& reason);
  // An idle env's record of changes: see server/worker/recorded_envs.h.
  nb::bytes read_changes(uint32_t env);
  void write_changes(uint32_t env, const nb::bytes& record);

  // Throws if the pool can no longer be used.
  void check();
  void drain();
  bool is_open() const { return open_ && open_->session.state() == client::PoolState::kOpen; }
  uint32_t pending() const { return open_ ? open_->session.exchange().pending() : 0; }
  bool needs_reset(uint32_t env) const;
  std::shared_ptr<Batch> batch() const { return opened()->session.shared_batch(); }
  nb::object stats();
  // As Session::close(). Also unmaps the segment, unless an array view or a recorder still uses it.
  bool close(std::optional<double> step_seconds, std::optional<double> seconds);

 private:
  struct Open {
    Open(client::Grant grant, client::Settings settings)
        : session(std::move(grant), std::move(settings)) {}
    client::Session session;
    std::optional<Unpacker> unpacker;
  };
  // One method's exclusive use of the session. It shares ownership of the session, in case a signal
  // handler closes the handle meanwhile.
  struct Turn {
    client::Session* operator->() const { return &open->session; }
    client::Session& operator*() const { return open->session; }
    std::unique_lock<std::recursive_mutex> lock;
    std::shared_ptr<Open> open;
  };

  std::shared_ptr<Open> opened() const;
  std::unique_lock<std::recursive_mutex> lock();
  Turn take_turn();
  // Runs body(session) in a turn, without the GIL.
  template <class Body>
  auto exclusively(const Body& body) {
    const Turn turn = take_turn();
    const nb::gil_scoped_release gil;
    return body(*turn);
  }
  // Runs `body` in a turn, unless the pool is closed, forked or being filmed.
  bool unattended(const std::function<bool(Open&)>& body);
  bool is_idle(client::Session& session) const;
  void on_tick();
  void drop_pending(const Turn& turn);
  // Checks and returns the envs that a step goes to.
  std::span<const uint32_t> prepare_step(const Turn& turn, const std::optional<Envs>& envs);
  void send(const Turn& turn, Op op, std::span<const uint32_t> envs);
  std::string encode_call(nb::handle request) const;
  void write_requests(const Turn& turn, Op op, std::span<const uint32_t> envs,
                      const nb::list& requests);
  // As write_requests(), but it leaves other envs' steps pending.
  void write_beside_steps(const Turn& turn, Op op, const Envs& envs, const nb::list& requests);
  bool await_all(const Turn& turn, bool calls, std::optional<double> timeout);
  nb::object await_results(const Turn& turn, std::optional<double> timeout, bool views,
                           bool by_key);
  nb::list read_replies(const Turn& turn, std::span<const uint32_t> slots);

  ObjectCodec codec_;
  ObjectCodec calls_;
  nb::object hooks_;
  nb::list taps_;  // taps_ and turn_lock_ belong to hooks_
  TurnLock* turn_lock_ = nullptr;
  std::shared_ptr<Open> open_;  // null once closed; only changed with the GIL held
  std::optional<Op> awaited_;   // what receive_all() or replies() may wait for
  Envs reset_;                  // the envs of the last send_resets()
  uint64_t turns_ = 0;
  std::recursive_mutex mutex_;
  std::atomic<bool> closing_ = false;  // ends another thread's wait
};

}  // namespace envring::python
