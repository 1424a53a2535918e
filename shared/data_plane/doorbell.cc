#include "shared/data_plane/doorbell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace envring {

void Doorbell::wake(uint32_t bits) const {
  syscall(SYS_futex, count_, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

void Doorbell::wait(uint32_t seen, uint32_t bit, Nanos timeout) const {
  const Nanos deadline = timeout == kNever ? 0 : now() + timeout;
  const timespec until{deadline / kSecond, deadline % kSecond};
  syscall(SYS_futex, count_, FUTEX_WAIT_BITSET, seen, timeout == kNever ? nullptr : &until, nullptr,
          bit);
}

}  // namespace envring
