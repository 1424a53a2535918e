// The errors of envring's client. Bad arguments throw std::invalid_argument.
#pragma once

#include <stdexcept>

namespace envring {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A worker process ended. The pool can only be closed.
class WorkerDied : public Error {
 public:
  using Error::Error;
};

// An env took longer than the step timeout. The step stays pending.
class StepTimeout : public Error {
 public:
  using Error::Error;
};

// The server cannot be reached, has ended, or has stopped the pool.
class ServerGone : public Error {
 public:
  using Error::Error;
};

}  // namespace envring
