#include "server/worker/python/monitors.h"

#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <system_error>
#include <utility>

#include "server/worker/native/plugin_host.h"
#include "server/worker/python/gil.h"
#include "shared/data_plane/result.h"

namespace envring::worker {
namespace {

constexpr bool kSumAddsBackRounding = PY_VERSION_HEX >= 0x030C0000;
constexpr size_t kChunkBytes = 960;  // forty rows

// Python's round(value, 6), which also goes through exact decimal digits.
double rounded(double value) {
  if (!std::isfinite(value) || value == std::floor(value)) return value;
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value,
                                  std::chars_format::fixed, 6)
                        .ptr;
  std::from_chars(digits.data(), end, value);
  return value;
}

}  // namespace

Monitors::Monitors(nb::object python_side, PythonEnvs& envs, const Batch& batch)
    : python_side_(std::move(python_side)),
      envs_(envs),
      batch_(batch),
      file_(nb::cast<int>(python_side_.attr("file"))),
      logs_(batch.num_envs) {
  const Value first = Value::decode(envs.codec().encode(python_side_.attr("first")));
  for (uint32_t env = 0; env < batch.num_envs; ++env) set(env, first);
}

void Monitors::set(uint32_t env, const Value& settings) {
  logs_[env].start = settings.at(0).number();
  logs_[env].needs_python = settings.at(1).number() != 0;
}

void Monitors::end_episode(uint32_t env, const Episode& episode) {
  Log& log = logs_[env];
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const bool adds_back = kSumAddsBackRounding && std::isfinite(episode.lost);
  const Row row{episode.total + (adds_back ? episode.lost : 0), static_cast<double>(episode.steps),
                now.count() - log.start};
  keep(log, row);

  const double total = rounded(row.total);
  const double seconds = std::round(1e6 * row.seconds) / 1e6;
  std::string& bytes = PluginHost::scratch();
  Writer writer(bytes);
  writer.part(Part::kInfoItem);
  writer.text("episode");
  if (log.needs_python) {
    const Gil gil;
    const bool is_complete = envs_.guarded(env, "step()", [&] {
      const nb::dict info;
      std::string buffer;
      for_each_part(batch_.results.read(env, buffer),
                    [&](Part part, std::string_view values, std::string_view) {
                      if (part == Part::kInfoItem) envs_.codec().read_items(values, info);
                    });
      envs_.codec().write(bytes,
                          python_side_.attr("complete")(env, info, total, episode.steps, seconds));
    });
    if (!is_complete) return;
  } else {
    writer.open(Kind::kDict, 3);
    writer.text("r");
    writer.scalar(ENVRING_FLOAT64 | ENVRING_PLAIN, &total);
    writer.text("l");
    writer.integer(episode.steps);
    writer.text("t");
    writer.scalar(ENVRING_FLOAT64 | ENVRING_PLAIN, &seconds);
  }
  batch_.results.append(env, bytes);
}

void Monitors::keep(Log& log, const Row& row) {
  log.recent.append(reinterpret_cast<const char*>(&row), sizeof row);
  if (log.recent.size() % kChunkBytes != 0) return;
  try {
    while (!log.recent.empty()) {
      std::array<char, sizeof(int64_t) + kChunkBytes> chunk{};
      std::memcpy(chunk.data(), &log.last_chunk, sizeof(int64_t));
      log.recent.copy(chunk.data() + sizeof(int64_t), kChunkBytes);
      const int64_t offset = file_size_.fetch_add(chunk.size());
      write_at(file_, offset, {chunk.data(), chunk.size()});
      log.last_chunk = offset;
      log.recent.erase(0, kChunkBytes);
    }
  } catch (const std::system_error&) {
    return;  // the disk is full, so the rows stay in memory, as a Monitor's own do
  }
}

std::string Monitors::episodes_of(uint32_t env) const {
  std::vector<std::string> newest_first = {logs_[env].recent};
  for (int64_t offset = logs_[env].last_chunk; offset >= 0;) {
    std::string chunk(sizeof offset + kChunkBytes, '\0');
    read_at(file_, offset, chunk);
    std::memcpy(&offset, chunk.data(), sizeof offset);
    newest_first.push_back(chunk.substr(sizeof offset));
  }
  std::string rows;
  for (size_t i = newest_first.size(); i > 0; --i) rows += newest_first[i - 1];
  return rows;
}

void Monitors::forget_episodes(uint32_t env) {
  logs_[env].recent.clear();
  logs_[env].last_chunk = -1;
}

}  // namespace envring::worker
