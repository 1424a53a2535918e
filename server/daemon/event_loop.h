// The server's one thread, on Boost.Asio. Its headers stay in event_loop.cc: they are slow to
// compile.
#pragma once

#include <functional>
#include <memory>

#include "shared/system/clock.h"

namespace envring::server {

using Callback = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  void run();
  void stop();
  // Calls back after the current callback has returned.
  void defer(Callback callback);
  // From now on SIGTERM, SIGINT and SIGHUP go to the callback of on_termination().
  void catch_termination();
  void on_termination(Callback callback);

 private:
  friend class Watch;
  friend class Timer;
  struct State;
  std::unique_ptr<State> state_;
};

// Each wait below calls back once, and never after its object is gone.

// Watches a descriptor that it does not own, and must not outlive.
class Watch {
 public:
  Watch(EventLoop& loop, int fd);
  ~Watch();

  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  // Replaces an earlier wait.
  void after(Nanos delay, Callback callback);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace envring::server
