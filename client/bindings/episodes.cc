#include "client/bindings/episodes.h"

#include <chrono>
#include <cmath>
#include <cstring>
#include <utility>

namespace envring::python {
namespace {

constexpr bool kSumAddsBackRounding = PY_VERSION_HEX >= 0x030C0000;

// One finished episode, laid out as _ROW in monitors.py.
struct Row {
  uint32_t env;
  uint32_t steps;
  double total;
  double seconds;
};

}  // namespace

Episodes::Episodes(nb::object monitors)
    : monitors_(std::move(monitors)),
      plans_(nb::cast<nb::list>(monitors_.attr("plans"))),
      recent_(monitors_.attr("recent")),
      most_recent_(nb::cast<Py_ssize_t>(monitors_.attr("MOST_RECENT"))) {}

void Episodes::report(uint32_t env, nb::handle info, double total, double lost,
                      uint32_t steps) const {
  const nb::object plan = checked(PySequence_GetItem(plans_.ptr(), env));
  if (plan.is_none()) return;
  if (kSumAddsBackRounding && std::isfinite(lost)) total += lost;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const Row row{env, steps, total, now.count() - nb::cast<double>(plan[0])};

  const Py_ssize_t size = PyByteArray_Size(recent_.ptr());
  checked(PyByteArray_Resize(recent_.ptr(), size + Py_ssize_t{sizeof row}));
  std::memcpy(PyByteArray_AsString(recent_.ptr()) + size, &row, sizeof row);
  if (size > most_recent_) monitors_.attr("move_to_file")();

  // Python's round(x, 6) converts to text and back, which takes as long as a step of a small pool.
  nb::object rounded = nb::float_(total);
  if (total != std::floor(total)) rounded = rounded.attr("__round__")(6);
  const nb::dict episode;
  episode[return_key_] = rounded;
  episode[length_key_] = steps;
  episode[time_key_] = std::round(1e6 * row.seconds) / 1e6;
  if (nb::cast<bool>(plan[1])) monitors_.attr("complete")(env, info, episode);
  info[episode_key_] = episode;
}

}  // namespace envring::python
