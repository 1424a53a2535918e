#include "server/daemon/event_loop.h"

#include <csignal>
#include <utility>  // Boost 1.74 needs this header first

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

namespace envring::server {

namespace asio = boost::asio;
using boost::system::error_code;

struct EventLoop::State {
  asio::io_context context{1};
  asio::signal_set signals{context};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

void EventLoop::catch_termination() {
  state_->signals.add(SIGTERM);
  state_->signals.add(SIGINT);
  // Under nohup, SIGHUP stays ignored.
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) state_->signals.add(SIGHUP);
}

EventLoop::~EventLoop() = default;

void EventLoop::run() { state_->context.run(); }
void EventLoop::stop() { state_->context.stop(); }
void EventLoop::defer(Callback callback) { asio::post(state_->context, std::move(callback)); }

void EventLoop::on_termination(Callback callback) {
  state_->signals.async_wait([this, callback = std::move(callback)](const error_code& error, int) {
    if (error) return;
    on_termination(callback);
    callback();
  });
}

struct Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void wait(asio::posix::descriptor_base::wait_type event, Callback callback) {
    descriptor.async_wait(
        event, [self = weak_from_this(), callback = std::move(callback)](const error_code&) {
          if (!self.expired()) callback();
        });
  }

  asio::posix::stream_descriptor descriptor;
};

Watch::Watch(EventLoop& loop, int fd) : state_(std::make_shared<State>(loop.state_->context, fd)) {}
Watch::~Watch() { state_->descriptor.release(); }

void Watch::when_readable(Callback callback) {
  state_->wait(asio::posix::descriptor_base::wait_read, std::move(callback));
}
void Watch::when_writable(Callback callback) {
  state_->wait(asio::posix::descriptor_base::wait_write, std::move(callback));
}

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}
  asio::steady_timer timer;
  uint64_t turn = 0;  // Asio cannot cancel a wait that has expired and is queued
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.state_->context)) {}
Timer::~Timer() = default;

void Timer::after(Nanos delay, Callback callback) {
  state_->timer.expires_after(std::chrono::nanoseconds(delay));
  state_->timer.async_wait([weak = std::weak_ptr(state_), turn = ++state_->turn,
                            callback = std::move(callback)](const error_code&) {
    if (const auto state = weak.lock(); state && state->turn == turn) callback();
  });
}

void Timer::cancel() {
  ++state_->turn;
  state_->timer.cancel();
}

}  // namespace envring::server
