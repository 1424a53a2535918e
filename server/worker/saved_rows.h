// The keys of a saved env that every kind of worker has in its rows: "steps", "return", "flags" and
// "observation". See proto/snapshot.h.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#include "envring/types.hpp"
#include "server/worker/episode.h"
#include "shared/data_plane/batch.h"
#include "shared/values/value.h"

namespace envring::worker {

template <class T, size_t N>
Value array_of(const std::array<T, N>& values) {
  return Value::array(env::type_of<T>(), N, values.data());
}

template <class T, size_t N>
std::array<T, N> array_in(const Value& saved, const char* name) {
  const Value& value = saved.get(name);
  if (value.type() != env::type_of<T>() || value.element_count() != N) {
    throw std::invalid_argument(std::string("the saved '") + name + "' does not fit this env");
  }
  std::array<T, N> values{};
  std::memcpy(values.data(), value.data().data(), sizeof values);
  return values;
}

class SavedRows {
 public:
  static void save(const Batch& batch, uint32_t env, const Episode& episode, uint32_t limit,
                   Value& saved) {
    const uint8_t ended = (batch.status[env] & kEnded) != 0;
    std::string rows;
    batch.copy_rows(env, rows);
    saved.set("steps", array_of(std::array{episode.steps, limit}));
    saved.set("return", array_of(std::array{episode.total, episode.lost, batch.rewards[env]}));
    saved.set("flags", array_of(std::array{batch.terminated[env], batch.truncated[env], ended}));
    saved.set("observation", Value::bytes(rows));
  }

  // Throws std::invalid_argument unless they fit the batch.
  SavedRows(const Batch& batch, const Value& saved)
      : batch_(batch),
        steps_(array_in<uint32_t, 2>(saved, "steps")),
        sums_(array_in<double, 3>(saved, "return")),
        flags_(array_in<uint8_t, 3>(saved, "flags")),
        observation_(saved.get("observation").data()) {
    uint64_t bytes = 0;
    for (const Column& leaf : batch.observations) bytes += leaf.stride;
    if (observation_.size() != bytes) {
      throw std::invalid_argument("the saved observation has another size than this env's");
    }
  }

  Episode episode() const { return {sums_[0], sums_[1], steps_[0]}; }
  uint32_t limit() const { return steps_[1]; }
  void load(uint32_t env) const {
    batch_.set_rows(env, observation_);
    batch_.rewards[env] = sums_[2];
    batch_.terminated[env] = flags_[0] != 0;
    batch_.truncated[env] = flags_[1] != 0;
    batch_.status[env] = (batch_.status[env] & kFailed) | (flags_[2] != 0 ? kEnded : 0);
  }

 private:
  const Batch& batch_;
  std::array<uint32_t, 2> steps_;
  std::array<double, 3> sums_;
  std::array<uint8_t, 3> flags_;
  std::string observation_;
};

}  // namespace envring::worker
