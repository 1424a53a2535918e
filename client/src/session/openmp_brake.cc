#include "client/src/session/openmp_brake.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <latch>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "shared/data_plane/doorbell.h"

namespace envring::client {
namespace {

// A policy's inference takes a time between these two bounds. A gradient step takes longer.
constexpr Nanos kLongestInference = 2500 * kMicrosecond;
constexpr Nanos kShortestInference = 20 * kMicrosecond;
constexpr Nanos kCreditToStart = 3 * kMillisecond;
constexpr Nanos kCreditOnTrust = kMillisecond;
constexpr Nanos kMostCredit = 20 * kMillisecond;

// One loaded copy of libgomp. Wheels bring their own, so there may be several.
struct Runtime {
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned);
  unsigned threads;  // the size of a second team that makes more threads than CPUs
};

std::vector<std::string> libgomp_paths() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, size_t, void* found) {
    if (std::string_view(library->dlpi_name).find("/libgomp") != std::string_view::npos)
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

// The runtimes in which the calling thread's team is larger than one, and than `free_cores`.
std::vector<Runtime> crowding_runtimes(int free_cores) {
  std::vector<Runtime> runtimes;
  // A user who has set one of these variables has chosen how threads wait.
  if (std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr)
    return runtimes;
  for (const std::string& path : libgomp_paths()) {
    // The library is never closed, since our threads run its code.
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    // LLVM's and Intel's runtimes may be named libgomp too, and the brake does not work on them.
    if (library == nullptr || dlsym(library, "kmp_set_blocktime") != nullptr) continue;
    auto* parallel = reinterpret_cast<decltype(Runtime::parallel)>(dlsym(library, "GOMP_parallel"));
    auto* cpus = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_procs"));
    auto* team = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_max_threads"));
    if (parallel == nullptr || cpus == nullptr || team == nullptr) continue;
    // libgomp's count of threads leaves out the first thread of every team but one, hence the + 2.
    if (team() > std::max(1, free_cores) && team() <= cpus())
      runtimes.push_back({parallel, static_cast<unsigned>(cpus() - team() + 2)});
  }
  return runtimes;
}

// libgomp ends the process if it cannot start a thread, so we try first.
bool can_start_threads(unsigned count) {
  std::latch started(1);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  try {
    while (threads.size() < count) threads.emplace_back([&] { started.wait(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the count says it
  }
  started.count_down();
  return threads.size() == count;
}

}  // namespace

Nanos RolloutCredit::on_step(Nanos pause, Nanos step) {
  const Nanos usual =
      std::min(3 * std::exchange(last_pause_, pause), kLongestInference) + (2 * step);
  const Nanos earned = pause < kShortestInference ? 0 : (std::min(pause, usual) + step) / 4;
  const Nanos left = credit_ + earned - std::max<Nanos>(pause - usual, 0);
  // Some credit survives the update after a whole rollout, so that the next is recognised sooner.
  credit_ = std::clamp<Nanos>(left, credit_ > kCreditToStart ? kCreditOnTrust : 0, kMostCredit);
  in_rollout_ = credit_ > (in_rollout_ ? 0 : kCreditToStart);
  return in_rollout_ ? usual + step + credit_ : 0;
}

// A team lasts as long as the thread that began it.
struct OpenMpBrake::Team {
  Team(std::vector<Runtime> runtimes, Nanos end) : until(end) {
    // Signals are for the trainer's own threads. Ours inherit this mask.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      leader = std::jthread([this, runtimes = std::move(runtimes)] { lead(runtimes); });
    } catch (const std::system_error&) {
      failed = over = true;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  ~Team() {
    until = 0;
    Doorbell(bell).announce(1);
    Doorbell(bell).wake(Doorbell::kEveryone);
  }

  void lead(const std::vector<Runtime>& runtimes) {
    pthread_setname_np(pthread_self(), "envring-brake");
    for (const Runtime& runtime : runtimes) {
      failed = failed || !can_start_threads(runtime.threads);
      if (!failed) runtime.parallel([](void*) {}, nullptr, runtime.threads, 0);
    }
    for (Nanos left = 0; !failed && (left = until - now()) > 0;)
      Doorbell(bell).wait(0, Doorbell::kEveryone, left);
    over = true;
  }

  BellWord bell{};
  std::atomic<Nanos> until;
  std::atomic<bool> failed = false;
  std::atomic<bool> over = false;
  std::jthread leader;  // last, so that it is joined first
};

OpenMpBrake::OpenMpBrake() = default;
OpenMpBrake::~OpenMpBrake() = default;

void OpenMpBrake::hold(Nanos time, Nanos until, size_t lanes, size_t cores) {
  // Relaxed: a team that ends too early is started again.
  if (team_ && !team_->over) return team_->until.store(until, std::memory_order_relaxed);
  if (team_ && team_->failed) next_try_ = time + kSecond;
  team_.reset();
  if (time < next_try_) return;
  std::vector<Runtime> runtimes =
      crowding_runtimes(static_cast<int>(cores) - static_cast<int>(lanes));
  if (runtimes.empty()) {
    next_try_ = time + kSecond;
  } else {
    team_ = std::make_unique<Team>(std::move(runtimes), until);
  }
}

void OpenMpBrake::release() { team_.reset(); }

void OpenMpBrake::forget() { std::ignore = team_.release(); }

}  // namespace envring::client
