// An env's random stream, equal to numpy.random.Generator(PCG64(SeedSequence(seed))).
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace envring::worker {

class Random {
 public:
  // The high and low halves of PCG64's state, then those of its increment.
  using State = std::array<uint64_t, 4>;

  // `words` is the seed in base 2^32, least significant first.
  explicit Random(std::span<const uint32_t> words);
  explicit Random(const State& state);
  // Seeded by the operating system.
  static Random unseeded();

  State state() const;

  uint64_t bits();
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double normal();

 private:
  __extension__ using Wide = unsigned __int128;

  Wide state_ = 0;
  Wide increment_ = 0;
};

}  // namespace envring::worker
