#include "client/src/errors.h"

#include <stdexcept>

#include "shared/data_plane/result.h"
#include "shared/system/channel.h"
#include "shared/values/value.h"

namespace envring::client {

void throw_failure(const control::FailureT& failure) {
  switch (failure.fault) {
    case control::Fault::BadInput:
      throw std::invalid_argument(failure.text);
    case control::Fault::WorkerDied:
      throw WorkerDied(failure.text);
    case control::Fault::Stopped:
      throw ServerGone(failure.text);
    default:
      throw Refused(failure);
  }
}

control::FailureT failure_in(std::string_view record) {
  const EnvError error(record);
  control::FailureT failed = failure(control::Fault::Other, error.text);
  failed.exception = as_bytes(error.exception);
  if (error.bad_input) failed.fault = control::Fault::BadInput;
  if (!failed.exception.empty()) failed.fault = control::Fault::EnvRaised;
  return failed;
}

}  // namespace envring::client
