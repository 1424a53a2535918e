#include "server/worker/bare_loop.h"

#include <algorithm>
#include <cstring>
#include <iostream>
#include <vector>

#include "server/worker/in_process.h"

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

void run_bare_loop(const std::string& id, const Value& kwargs, uint32_t num_envs) {
  InProcess envs(id, kwargs, num_envs);
  const Batch& batch = envs.batch();
  const control::LeafT& space = *envs.spaces().action;
  const std::vector<char> actions =
      random_actions(space, batch.actions.elements, kActionBatches * num_envs);
  const size_t bytes = actions.size() / kActionBatches;
  std::fill_n(batch.action_types, num_envs,
              space.type == ENVRING_INT64 ? ENVRING_INT64 : ENVRING_FLOAT64);

  envs.run({0, num_envs, Op::kReset});
  size_t turn = 0;
  for (double seconds = 0; std::cin >> seconds;) {
    const Nanos start = now();
    size_t steps = 0;
    for (; steps % 16 != 0 || now() - start < from_seconds(seconds); ++steps) {
      std::memcpy(batch.actions.data, &actions[turn++ % kActionBatches * bytes], bytes);
      envs.run({0, num_envs, Op::kStep, Autoreset::kSameStep});
    }
    std::cout << static_cast<double>(steps * num_envs) / to_seconds(now() - start) << '\n'
              << std::flush;
  }
}

}  // namespace envring::worker
