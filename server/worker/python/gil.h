// The GIL, for a lane that does not hold it.
#pragma once

#include "shared/python/numpy_api.h"

namespace envring::worker {

class Gil {
 public:
  Gil() = default;

 private:
  // Keeps the lane's thread state, which Python would otherwise make and free each time.
  struct ThreadState {
    ThreadState() {
      if (PyGILState_GetThisThreadState() != nullptr) return;
      entered = PyGILState_Ensure();
      state = PyEval_SaveThread();
    }
    ThreadState(const ThreadState&) = delete;
    ThreadState& operator=(const ThreadState&) = delete;
    ~ThreadState() {
      if (state == nullptr) return;
      PyEval_RestoreThread(state);
      PyGILState_Release(entered);
    }
    PyGILState_STATE entered{};
    PyThreadState* state = nullptr;
  };

  static const ThreadState& thread_state() {
    thread_local const ThreadState state;
    return state;
  }

  [[maybe_unused]] const ThreadState& thread_state_ = thread_state();
  nanobind::gil_scoped_acquire held_;
};

}  // namespace envring::worker
