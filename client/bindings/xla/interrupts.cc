#include "client/bindings/xla/interrupts.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>

#include <nanobind/nanobind.h>

#include "envring/errors.h"

namespace envring::xla {
namespace {

constexpr int64_t kNoRun = INT64_MIN;
std::atomic<int64_t> latest_run = kNoRun;
std::atomic<int64_t> interrupted_run = kNoRun;
thread_local int64_t own_run = kNoRun;
std::atomic<void (*)(int)> pythons_handler = nullptr;

void on_interrupt(int number) {
  interrupted_run = latest_run.load();
  pythons_handler.load()(number);
}

// Every signal.signal() puts Python's handler back, so each run looks again.
void listen() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  const auto found = action.sa_handler;
  if ((action.sa_flags & SA_SIGINFO) != 0 || found == SIG_DFL || found == SIG_IGN) return;
  // Any other handler that has come since may call ours in turn.
  if (found == on_interrupt || (pythons_handler != nullptr && found != pythons_handler)) return;
  pythons_handler = found;
  action.sa_handler = on_interrupt;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

InRun::InRun(int64_t run) {
  own_run = run;
  if (latest_run.exchange(run) != run) listen();
}

InRun::~InRun() { own_run = kNoRun; }

void check_interrupt() {
  if (own_run == kNoRun || interrupted_run != own_run) return;
  const nanobind::gil_scoped_acquire gil;
  const nanobind::module_ signals = nanobind::module_::import_("_signal");
  if (signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) {
    // block_until_ready() looks for signals every 0.2 s. It must find this one before the error.
    const nanobind::gil_scoped_release waiting;
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    throw Error("Ctrl-C has ended this run");
  }
  interrupted_run = kNoRun;
}

}  // namespace envring::xla
