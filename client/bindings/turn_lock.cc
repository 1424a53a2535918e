#include "client/bindings/turn_lock.h"

#include <algorithm>
#include <chrono>

#include <nanobind/nanobind.h>

#include "envring/errors.h"

namespace envring::python {

void TurnLock::lock() {
  const std::thread::id self = std::this_thread::get_id();
  if (depth_ == 0 || owner_ == self || guard_.forked()) {
    owner_ = self;
    ++depth_;
    return;
  }
  // A signal handler's call would wait behind the call that it has interrupted.
  if (std::ranges::count(queue_, self, &Waiter::thread) > 0) {
    throw Error("a signal handler cannot use the pool while its thread waits for its turn");
  }
  Waiter waiter{self};
  queue_.push_back(&waiter);
  while (std::ranges::count(queue_, &waiter) > 0) {
    if (PyErr_CheckSignals() < 0) {
      // The signal handler may have run for so long that this thread was granted the lock.
      if (queue_.remove(&waiter) == 0) unlock();
      throw nanobind::python_error();
    }
    const nanobind::gil_scoped_release gil;
    static_cast<void>(waiter.granted.try_acquire_for(std::chrono::milliseconds(50)));
  }
}

void TurnLock::unlock() {
  if (--depth_ > 0 || queue_.empty() || guard_.forked()) return;
  Waiter& next = *queue_.front();
  queue_.pop_front();
  owner_ = next.thread;
  depth_ = 1;
  next.granted.release();
}

}  // namespace envring::python
