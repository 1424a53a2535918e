// Keeps our descriptors out of the trainer's forked children.
//
// A child that held the server's socket would hide the trainer's death from the server.
#pragma once

#include <functional>

namespace envring::client {

class ForkGuard {
 public:
  // While this lives, `in_child` runs in each forked child. It may only close descriptors.
  explicit ForkGuard(std::function<void()> in_child);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // Whether this process is such a child.
  bool forked() const { return forked_; }

 private:
  std::function<void()> in_child_;
  bool forked_ = false;
};

}  // namespace envring::client
