// Lets Ctrl-C end a compiled run. Python raises KeyboardInterrupt only in its main thread, and the
// run would go on without it.
#pragma once

#include <cstdint>

namespace envring::xla {

// Marks this thread as working for that run. Ctrl-C ends the run that was marked last.
class InRun {
 public:
  explicit InRun(int64_t run);
  ~InRun();
  InRun(const InRun&) = delete;
  InRun& operator=(const InRun&) = delete;
};

// Throws if Ctrl-C has come during this thread's run, and the program has no handler of its own.
void check_interrupt();

}  // namespace envring::xla
