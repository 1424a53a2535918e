// The owner of a mapping of sealed, nameless shared memory.
#pragma once

#include <cstdint>
#include <memory>

#include "shared/system/fd.h"

namespace envring {

class Segment {
 public:
  // A memfd of zeros whose size nobody can change, so that no peer can cause us a SIGBUS.
  static Fd create(uint64_t size);

  // Throws ProtocolError unless `fd` is sealed and has exactly `size` bytes.
  Segment(int fd, uint64_t size);
  Segment(Segment&& other) noexcept;
  Segment& operator=(Segment&& other) noexcept;
  ~Segment();

  char* data() const { return data_; }

 private:
  struct Region;
  std::unique_ptr<Region> region_;
  char* data_ = nullptr;
};

}  // namespace envring
