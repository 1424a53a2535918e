// All of a session's waits. Meanwhile, it tells the supervisor what the server and
// the watchdog see.
//
// With a step timeout, every wait has a bound. A wait throws the pool's error once the pool has
// ended.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/src/control/connection.h"
#include "client/src/recovery/supervisor.h"
#include "client/src/recovery/watchdog.h"
#include "client/src/session/exchange.h"
#include "client/src/session/settings.h"
#include "shared/values/value.h"

namespace envring::client {

class EventWaiter {
 public:
  // `build_time` is how long the pool took to build.
  EventWaiter(std::unique_ptr<Connection> connection, Batch& batch, Exchange& exchange,
              Supervisor& supervisor, const Settings& settings, Nanos build_time);

  Connection& connection() { return *connection_; }
  // Relaxed: the event itself comes through the socket.
  bool has_events() const {
    return batch_.header->events.load(std::memory_order_relaxed) != events_seen_;
  }
  void read_events();
  // Marks what has completed as ready.
  void collect() { exchange_for(0, 0); }
  // One short wait for `missing` more slots, and then a look at signals, the server and the clocks.
  void wait_once(uint32_t missing, Nanos deadline);
  // Sends a request that the server answers at once with a Report, and returns its value.
  Value ask(Message request);
  // Ends the pool or the attachment, with the times of a control::Release. Returns whether the
  // server has confirmed it.
  bool release(Nanos grace, Nanos stuck);

  // Runs `work`, which needs one worker and calls replace() and run(). Returns false if the worker
  // is lost on the way. If anything else ends the work, such as Ctrl-C, the worker counts as lost
  // too.
  bool attempt(size_t worker, const std::function<void()>& work);
  bool is_in_attempt() const { return attempting_; }
  // Has the server replace the worker's process. The worker is then kRestoring, with idle slots.
  void replace(size_t worker, bool gently, const std::string& reason);
  // Runs one command on an idle slot, which is idle again afterwards.
  void run(Op op, uint32_t slot, std::string_view request);
  // Counts the worker as lost, and ends the running attempt().
  [[noreturn]] void give_up(size_t worker, const control::DeathT& death);

 private:
  void exchange_for(uint32_t missing, Nanos timeout);
  void on_event(Message& event);
  void on_stuck(const Watchdog::Stuck& stuck);
  // A newline and the worker's stack trace, or an empty text.
  std::string stack_of(size_t worker);
  std::optional<Message> request(Nanos limit, Message message);
  [[noreturn]] void end(control::Fault fault, const std::string& text);

  std::unique_ptr<Connection> connection_;
  Batch& batch_;
  Exchange& exchange_;
  Supervisor& supervisor_;
  const Settings& settings_;
  Nanos patience_;  // the time limit of a rebuild or a frame
  std::optional<Watchdog> watchdog_;
  uint32_t events_seen_ = 0;
  Nanos next_look_ = 0;
  bool attempting_ = false;
};

}  // namespace envring::client
