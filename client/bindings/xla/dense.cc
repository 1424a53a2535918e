#include "client/bindings/xla/dense.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "shared/data_plane/result.h"
#include "shared/values/elements.h"

namespace envring::xla {
namespace {

template <class From, class To>
bool cast_each(const char* source, char* target, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const auto value = element_at<From>(source, i);
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      using Limits = std::numeric_limits<To>;
      if (!(value >= static_cast<From>(Limits::min()) && value < static_cast<From>(Limits::max())))
        return false;
    }
    const auto result = static_cast<To>(value);  // NOLINT(*-signed-char-misuse)
    std::memcpy(target + (i * sizeof result), &result, sizeof result);
  }
  return true;
}

uint64_t row_bytes(const Buffer& buffer) {
  return buffer.elements() / buffer.dims[0] * size_of_type(buffer.type);
}

char* row_of(const Buffer& buffer, uint32_t env) { return buffer.data + (env * row_bytes(buffer)); }

// Whether it is a number or an array, of the shape of the buffer's rows.
bool fits(const Item& value, const Buffer& buffer) {
  const std::span shape(buffer.dims + 1, static_cast<size_t>(buffer.rank - 1));
  return (value.kind == Kind::kScalar || value.kind == Kind::kArray) &&
         std::ranges::equal(value.shape(), shape, {}, {}, [](int64_t n) { return uint64_t(n); });
}

bool store(const Item& value, const Buffer& buffer, uint32_t env) {
  return fits(value, buffer) && cast(without_plain(value.type), value.data.data(), buffer.type,
                                     row_of(buffer, env), buffer.elements() / buffer.dims[0]);
}

enum class Found : uint8_t { kYes, kNo, kOnlyPythonKnows };

// Looks among `entries` keys and values. With kYes, the reader has come to the value.
Found find(Reader& reader, uint64_t entries, std::span<const std::string> path) {
  for (uint64_t i = 0; i < entries; ++i) {
    Reader key(reader.skip());
    if (const Item text = key.next(); text.kind != Kind::kText || text.data != path[0]) {
      if (text.kind == Kind::kPickle) return Found::kOnlyPythonKnows;
      if (i + 1 < entries) reader.skip();
      continue;
    }
    if (path.size() == 1) return Found::kYes;
    const Item inner = reader.next();
    return inner.kind == Kind::kDict ? find(reader, inner.count, path.subspan(1))
                                     : Found::kOnlyPythonKnows;
  }
  return Found::kNo;
}

}  // namespace

bool cast(int from, const char* source, int to, char* target, uint64_t count) {
  if (from == to && from != ENVRING_NO_TYPE) {
    std::copy_n(source, count * size_of_type(from), target);
    return true;
  }
  return with_type(from, [&]<class From>(From) {
    return with_type(to, [&]<class To>(To) { return cast_each<From, To>(source, target, count); });
  });
}

bool DenseWriter::write_observations(const Batch& batch, Buffers buffers) {
  for (size_t i = 0; const Column& leaf : batch.observations) {
    const Buffer& buffer = *buffers[i++];
    if (buffer.elements() != leaf.elements * batch.num_envs ||
        !cast(leaf.type, leaf.data, buffer.type, buffer.data, buffer.elements())) {
      return false;
    }
  }
  return true;
}

bool DenseWriter::write_info(std::string_view item, uint32_t env, Buffers pairs) const {
  for (size_t i = 0; i < infos_.size(); ++i) {
    Reader reader(item);
    const Found found = find(reader, 1, infos_[i]);
    if (found == Found::kNo) continue;
    if (found != Found::kYes || !store(reader.next(), *pairs[2 * i], env)) return false;
    pairs[(2 * i) + 1]->data[env] = 1;
  }
  return true;
}

bool DenseWriter::write_ending(const Batch& batch, uint32_t env, std::string_view rows,
                               Buffers finals) const {
  for (size_t i = 0; const Column& leaf : batch.observations) {
    const Buffer& buffer = *finals[i++];
    if (rows.size() < leaf.stride ||
        !cast(leaf.type, rows.data(), buffer.type, row_of(buffer, env), leaf.elements)) {
      return false;
    }
    rows.remove_prefix(leaf.stride);
  }
  finals[batch.observations.size()]->data[env] = 1;
  return std::ranges::all_of(
      odd_, [&](const OddLeaf& odd) { return store(odd.value, *finals[odd.index], env); });
}

bool DenseWriter::write_record(client::Session& session, uint32_t env, Buffers buffers) {
  const Batch& batch = session.batch();
  const size_t leaves = batch.observations.size();
  const Buffers infos = buffers.subspan(leaves + 3, 2 * infos_.size());
  const Buffers finals = buffers.subspan(leaves + 3 + infos.size());
  bool is_plain = true;
  odd_.clear();
  for_each_part(session.record(env), [&](Part part, std::string_view values, std::string_view) {
    if (!is_plain) return;
    if (part == Part::kInfoItem) {
      is_plain = write_info(values, env, infos);
    } else if (part == Part::kLeaf) {
      Reader reader(values);
      const double index = reader.next().number();
      is_plain = index >= 0 && index < static_cast<double>(leaves);
      if (is_plain) odd_.push_back({static_cast<size_t>(index), reader.next()});
    } else if (part == Part::kFinalRows && !finals.empty()) {
      is_plain = write_ending(batch, env, Reader(values).expect(Kind::kBytes).data, finals);
      odd_.clear();
      // The info so far was the final one.
      for (size_t i = 0; i < infos.size(); ++i) {
        char* row = row_of(*infos[i], env);
        std::swap_ranges(row, row + row_bytes(*infos[i]), row_of(*finals[leaves + 1 + i], env));
      }
    } else {
      is_plain = false;
    }
  });
  // Into the env's row, as Gymnasium casts an observation to its space's type.
  return is_plain && std::ranges::all_of(odd_, [&](const OddLeaf& odd) {
           const Column& leaf = batch.observations[odd.index];
           return fits(odd.value, *buffers[odd.index]) &&
                  cast(without_plain(odd.value.type), odd.value.data.data(), leaf.type,
                       leaf.row(env), leaf.elements);
         });
}

bool DenseWriter::write_step(client::Session& session, Buffers buffers) {
  const Batch& batch = session.batch();
  const Buffers rest = buffers.subspan(batch.observations.size());
  for (const Buffer* buffer : rest.subspan(3))
    std::fill_n(buffer->data, row_bytes(*buffer) * batch.num_envs, 0);
  for (uint32_t env = 0; env < batch.num_envs; ++env) {
    if (!batch.results.empty(env) && !write_record(session, env, buffers)) return false;
  }
  std::memcpy(rest[1]->data, batch.terminated, batch.num_envs);
  std::memcpy(rest[2]->data, batch.truncated, batch.num_envs);
  return write_observations(batch, buffers) &&
         cast(ENVRING_FLOAT64, reinterpret_cast<const char*>(batch.rewards), rest[0]->type,
              rest[0]->data, batch.num_envs);
}

}  // namespace envring::xla
