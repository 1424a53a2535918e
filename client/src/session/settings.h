// What belongs to one trainer's hold on a pool, and not to the pool.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proto/layout.h"
#include "shared/system/channel.h"
#include "shared/system/close_timeouts.h"

namespace envring::client {

struct Settings {
  Entry command(Op op, uint32_t begin, uint32_t end) const {
    return {begin, end - begin, op, autoreset, report_episodes};
  }

  Autoreset autoreset = Autoreset::kNextStep;
  bool report_episodes = false;
  Nanos step_timeout = 0;  // zero for none
  std::optional<Nanos> close_timeout = envring::close_timeout();
  bool restart = false;
  // The trainer runs a list of episodes, and decides itself which to try again. So a reset or a
  // call that is lost with its worker fails, and is not repeated.
  bool episodic = false;
  uint32_t max_in_flight = 0;
  std::function<void(const std::string&)> warn;
  // The encoded calls that the trainer repeats for a new worker, since no record of changes has
  // them.
  std::function<std::vector<std::string>(uint32_t env)> kept_calls;
  // Gets each Tap with its two descriptors. If the handler just closes them, `envring record`
  // reports a refusal.
  std::function<void(const control::TapT&, Fd, Fd)> on_tap = [](const auto&...) {};
};

}  // namespace envring::client
