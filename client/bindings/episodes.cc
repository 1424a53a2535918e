#include "client/bindings/episodes.h"

#include <chrono>
#include <cmath>
#include <utility>

namespace envring::python {
namespace {

constexpr bool kSumAddsBackRounding = PY_VERSION_HEX >= 0x030C0000;

}  // namespace

Episodes::Episodes(nb::object monitors)
    : monitors_(std::move(monitors)), plans_(nb::cast<nb::list>(monitors_.attr("plans"))) {}

void Episodes::report(uint32_t env, nb::handle info, double total, double lost,
                      uint32_t steps) const {
  const nb::object plan = checked(PySequence_GetItem(plans_.ptr(), env));
  if (plan.is_none()) return;
  if (kSumAddsBackRounding && std::isfinite(lost)) total += lost;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const double seconds = now.count() - nb::cast<double>(plan[0]);

  // Python's round(x, 6) converts to text and back, which takes as long as a step of a small pool.
  nb::object rounded = nb::float_(total);
  if (total != std::floor(total)) rounded = rounded.attr("__round__")(6);
  const nb::dict episode;
  episode[return_key_] = rounded;
  episode[length_key_] = steps;
  episode[time_key_] = std::round(1e6 * seconds) / 1e6;
  if (nb::cast<bool>(plan[1])) monitors_.attr("complete")(env, info, episode);
  info[episode_key_] = episode;
}

}  // namespace envring::python
