// How a Failure, or an env's error, becomes an exception.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "control_generated.h"
#include "envring/errors.h"

namespace envring::client {

// A Failure that has no public class of its own.
class Refused : public Error {
 public:
  explicit Refused(const control::FailureT& failure)
      : Error(failure.text), fault(failure.fault), exception(failure.exception) {}
  control::Fault fault;
  std::vector<uint8_t> exception;
};

[[noreturn]] void throw_failure(const control::FailureT& failure);

// The Failure in the record of a slot whose command failed.
control::FailureT failure_in(std::string_view record);

}  // namespace envring::client
