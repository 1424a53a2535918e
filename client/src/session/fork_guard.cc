#include "client/src/session/fork_guard.h"

#include <pthread.h>

#include <mutex>
#include <set>
#include <utility>

namespace envring::client {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<ForkGuard*> guards;
};

// Never destroyed, since a pool in a static variable may outlive any other static.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

}  // namespace

ForkGuard::ForkGuard(std::function<void()> in_child) : in_child_(std::move(in_child)) {
  [[maybe_unused]] static const int installed =
      pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                     [] {
                       for (ForkGuard* guard : registry().guards) {
                         guard->forked_ = true;
                         guard->in_child_();
                       }
                       registry().mutex.unlock();
                     });
  const std::scoped_lock lock(registry().mutex);
  registry().guards.insert(this);
}

ForkGuard::~ForkGuard() {
  const std::scoped_lock lock(registry().mutex);
  registry().guards.erase(this);
}

}  // namespace envring::client
