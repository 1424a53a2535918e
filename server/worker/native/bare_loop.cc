#include "server/worker/native/bare_loop.h"

#include <algorithm>
#include <cstring>

namespace envring::worker {
namespace {

constexpr size_t kActionBatches = 251;

// Several batches of rows, each element a double or an int64.
std::vector<char> random_actions(const control::LeafT& space, size_t per_row, size_t rows) {
  Random random = Random::unseeded();
  std::vector<char> bytes(8 * per_row * rows);
  for (size_t i = 0; i < per_row * rows; ++i) {
    const double low = space.low.empty() ? -1 : std::max(space.low[i % per_row], -1e3);
    const double high = space.high.empty() ? 1 : std::min(space.high[i % per_row], 1e3);
    const double real = low + ((high - low) * random.uniform());
    const auto choice = static_cast<int64_t>((high + 1) * random.uniform());
    std::memcpy(&bytes[8 * i],
                space.type == ENVRING_INT64 ? static_cast<const void*>(&choice) : &real, 8);
  }
  return bytes;
}

}  // namespace

BareLoop::BareLoop(const std::string& id, const Value& kwargs, uint32_t num_envs)
    : envs_(id, kwargs, num_envs) {
  const control::LeafT& space = *envs_.spaces().action;
  actions_ = random_actions(space, envs_.batch().actions.elements, kActionBatches * num_envs);
  std::fill_n(envs_.batch().action_types, num_envs,
              space.type == ENVRING_INT64 ? ENVRING_INT64 : ENVRING_FLOAT64);
  envs_.run({0, num_envs, Op::kReset});
}

double BareLoop::run(double seconds) {
  const Batch& batch = envs_.batch();
  const size_t bytes = actions_.size() / kActionBatches;
  const Nanos start = now();
  size_t steps = 0;
  for (; steps % 16 != 0 || now() - start < from_seconds(seconds); ++steps) {
    std::memcpy(batch.actions.data, &actions_[next_++ % kActionBatches * bytes], bytes);
    envs_.run({0, batch.num_envs, Op::kStep, Autoreset::kSameStep});
  }
  return static_cast<double>(steps * batch.num_envs) / to_seconds(now() - start);
}

}  // namespace envring::worker
