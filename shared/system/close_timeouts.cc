#include "shared/system/close_timeouts.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace envring {

std::optional<Nanos> close_timeout() {
  const char* variable = std::getenv("ENVRING_CLOSE_TIMEOUT");
  const std::string text = variable != nullptr ? variable : "";
  if (text.empty()) return std::nullopt;
  double seconds = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, seconds);
  if (error != std::errc() || end != last || !std::isfinite(seconds) || seconds < 0) {
    throw std::invalid_argument(
        "ENVRING_CLOSE_TIMEOUT must be a number of seconds, such as 60, and it is '" +
        text.substr(0, 80) + "'. Unset it to let envs take as long to close as they need.");
  }
  return from_seconds(seconds);
}

Nanos unattended_grace(std::optional<Nanos> timeout) { return timeout.value_or(300 * kSecond); }

}  // namespace envring
