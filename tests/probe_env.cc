// A plug-in for tests: it counts its steps, can be slow, and fails when an action tells it to.
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "envring/env.hpp"

namespace {

enum Action : int64_t { kNothing, kThrow, kAbort, kHang, kDawdle, kActions };

class Probe {
 public:
  explicit Probe(envring::env::Fields kwargs)
      : delay_(kwargs.number("delay", 0)),
        length_(kwargs.number("length", 5)),
        ballast_(kwargs.number("ballast", 0), 1),
        obedient_(kwargs.flag("obedient", true)) {}

  envring::env::Spec spec() const {
    return {envring::env::Space::unbounded<double>(3),
            envring::env::Space::discrete(kActions),
            0,
            33,
            17,
            20};
  }

  void reset(envring::env::Io& io, envring::env::Fields /*options*/) {
    steps_ = 0;
    draw_ = io.uniform(0, 1);
    observe(io);
  }

  void step(envring::env::Io& io) {
    const int64_t order = obedient_ ? io.choice() : kNothing;
    if (order == kThrow) throw std::runtime_error("told to throw");
    if (order == kAbort) std::abort();
    if (order == kHang) {
      while (true) pause();
    }
    const double seconds = order == kDawdle ? 0.3 : delay_;
    if (seconds > 0) std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    ++steps_;
    observe(io);
    io.info("steps", steps_);
    io.finish(steps_, steps_ >= length_);
  }

  void state(envring::env::State& state) {
    state("steps", steps_);
    state("draw", draw_);
  }

  void render(std::span<uint8_t> rgb) const {
    std::fill(rgb.begin(), rgb.end(), static_cast<uint8_t>(40 * steps_));
  }

 private:
  // The steps are there twice, so that a torn row shows.
  void observe(envring::env::Io& io) const {
    auto* out = io.observation<double>();
    out[0] = steps_;
    out[1] = draw_;
    out[2] = steps_;
  }

  double delay_;
  double length_;
  std::vector<char> ballast_;
  bool obedient_;
  double steps_ = 0;
  double draw_ = 0;
};

}  // namespace

ENVRING_PLUGIN(Probe)
