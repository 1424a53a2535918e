#include "server/worker/native/random.h"

#include <unistd.h>

#include <bit>

#include <numpy/random/bitgen.h>

#include "shared/errors.h"

// NumPy's own ziggurat, from libnpyrandom.a. Its header would need Python's.
extern "C" double random_standard_normal(bitgen_t* generator);

namespace envring::worker {
namespace {

// SeedSequence's hash: a multiplier that itself changes with every word.
class Hasher {
 public:
  Hasher(uint32_t first, uint32_t growth) : multiplier_(first), growth_(growth) {}

  uint32_t operator()(uint32_t word) {
    word ^= multiplier_;
    multiplier_ *= growth_;
    word *= multiplier_;
    return word ^ (word >> 16);
  }

 private:
  uint32_t multiplier_;
  uint32_t growth_;
};

Random::State expand(std::span<const uint32_t> seed) {
  Hasher hash(0x43b0d7e5, 0x931e8875);
  const auto stir = [&](uint32_t& into, uint32_t word) {
    const uint32_t mixed = (0xca01f9dd * into) - (0x4973f715 * hash(word));
    into = mixed ^ (mixed >> 16);
  };
  std::array<uint32_t, 4> pool{};
  for (size_t i = 0; i < pool.size(); ++i) pool[i] = hash(i < seed.size() ? seed[i] : 0);
  for (size_t from = 0; from < pool.size(); ++from) {
    for (size_t to = 0; to < pool.size(); ++to) {
      if (from != to) stir(pool[to], pool[from]);
    }
  }
  for (size_t from = pool.size(); from < seed.size(); ++from) {
    for (uint32_t& word : pool) stir(word, seed[from]);
  }

  Hasher draw(0x8b51f9dd, 0x58f38ded);
  Random::State words{};
  for (size_t i = 0; i < 2 * words.size(); ++i) {
    words[i / 2] |= uint64_t{draw(pool[i % pool.size()])} << (32 * (i % 2));
  }
  return words;
}

}  // namespace

Random::Random(const State& state)
    : state_(Wide{state[0]} << 64 | state[1]), increment_(Wide{state[2]} << 64 | state[3]) {}

Random::Random(std::span<const uint32_t> words) : Random(expand(words)) {
  increment_ = increment_ << 1 | 1;
  state_ += increment_;
  bits();
}

Random Random::unseeded() {
  std::array<uint32_t, 4> words{};
  if (getentropy(words.data(), sizeof words) != 0) throw_errno("getentropy");
  return Random(std::span<const uint32_t>(words));
}

Random::State Random::state() const {
  return {static_cast<uint64_t>(state_ >> 64), static_cast<uint64_t>(state_),
          static_cast<uint64_t>(increment_ >> 64), static_cast<uint64_t>(increment_)};
}

uint64_t Random::bits() {
  constexpr Wide kMultiplier = Wide{2549297995355413924} << 64 | 4865540595714422341;
  state_ = (state_ * kMultiplier) + increment_;
  const auto high = static_cast<uint64_t>(state_ >> 64);
  return std::rotr(high ^ static_cast<uint64_t>(state_), static_cast<int>(high >> 58));
}

double Random::normal() {
  bitgen_t generator{};
  generator.state = this;
  generator.next_uint64 = [](void* self) { return static_cast<Random*>(self)->bits(); };
  generator.next_double = [](void* self) { return static_cast<Random*>(self)->uniform(); };
  return random_standard_normal(&generator);
}

}  // namespace envring::worker
