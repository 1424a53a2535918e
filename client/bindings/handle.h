// A session as Python holds it: envring._client.Handle.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/bindings/unpacker.h"
#include "client/src/session.h"

namespace envring::python {

// Lets Python run its signal handlers during a wait, with or without the GIL. Throws what they
// raise.
void check_signals();

// The GIL is released during every wait. Threads take turns.
class Handle {
 public:
  using Slots = std::vector<uint32_t>;

  // `calls` encodes the arguments of calls and resets, and `codec` all else.
  Handle(client::Grant grant, client::Settings settings, ObjectCodec codec, ObjectCodec calls);

  // What the server said of the pool.
  nb::dict describe();
  // Must come before the first result.
  void set_hooks(nb::object hooks, bool report_episodes);

  // Sends a step to `envs`, or to all after dropping what is pending. Sends nothing and returns
  // false unless `actions` is an array that fits the rows as it is.
  bool send_rows(nb::handle actions, const std::optional<Slots>& envs);
  // The same for a list of any actions, one for each env.
  void send_each(const nb::list& actions, const std::optional<Slots>& envs);
  // Sends a reset or a call to each slot, after dropping what is pending.
  void send(bool is_reset, Slots slots, const nb::list& requests);

  // These wait for all that is pending, and return None if `timeout` seconds pass first.
  nb::object gymnasium_step(std::optional<double> timeout, bool views);
  nb::object gymnasium_reset(std::optional<double> timeout, bool views);
  nb::object replies(std::optional<double> timeout);
  nb::object sb3_step();
  nb::object sb3_reset();
  // First-ready: (the results of gymnasium_step(), the envs). After `timeout` seconds it gives
  // what is ready, or None.
  nb::object receive(uint32_t min_envs, std::optional<double> timeout);
  // Calls idle slots, and leaves other envs' steps pending.
  nb::list call(const Slots& slots, const nb::list& requests);

  nb::bytes snapshot();
  // Returns the observations.
  nb::object restore(const nb::bytes& snapshot);
  // A dict for each env.
  nb::object get_parameters(const Slots& envs);
  void set_parameters(const Slots& envs, const nb::list& values, bool only_check);

  // See Recovery::inherit(). `rows` has bytes for each env.
  void inherit(const nb::list& rows, const std::vector<bool>& ended, const std::string& reason);

  void drain();
  uint32_t pending() const { return session_.exchange().busy() + session_.exchange().ready(); }
  bool needs_reset(uint32_t env) const {
    return env < session_.batch().num_envs && session_.needs_reset(env);
  }
  const std::shared_ptr<Batch>& batch() const { return session_.shared_batch(); }
  int spill_fd() const { return session_.batch().spill.get(); }
  // See Recovery::remember(). A request that `shares` descriptors is encoded anew for each replay.
  void remember(uint32_t env, const std::string& key, nb::handle request, bool shares);
  nb::object stats();
  void close(std::optional<double> grace_seconds);

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;

  Lock lock();
  // Runs `body` with the lock and without the GIL.
  template <class Body>
  auto exclusively(const Body& body) {
    const Lock held = lock();
    const nb::gil_scoped_release gil;
    return body();
  }
  // The envs that a step goes to, checked.
  std::span<const uint32_t> prepare_step(const std::optional<Slots>& envs);
  void send_step(const std::optional<Slots>& envs);
  void write_requests(const Slots& slots, const nb::list& requests);
  bool wait_for_all(std::optional<double> timeout);

  ObjectCodec codec_;
  ObjectCodec calls_;
  nb::object hooks_;
  client::Session session_;
  std::optional<Unpacker> unpacker_;
  Slots sent_;  // by the last send()
  std::recursive_mutex mutex_;
  std::atomic<bool> closing_ = false;  // ends another thread's wait
};

}  // namespace envring::python
