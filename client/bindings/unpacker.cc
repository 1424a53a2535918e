#include "client/bindings/unpacker.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "client/bindings/info_columns.h"
#include "shared/data_plane/result.h"

namespace envring::python {
namespace {

// Prefetches the result rows, which a worker's core has just written. In a small pool, fetching
// them one after another would be a tenth of the step.
void prefetch(const Batch& batch) {
  const auto first_lines = [&](const void* rows, uint64_t stride) {
    const uint64_t bytes = std::min<uint64_t>(stride * batch.num_envs, 8 * kCacheLine);
    for (uint64_t at = 0; at < bytes; at += kCacheLine)
      __builtin_prefetch(static_cast<const char*>(rows) + at);
  };
  for (const uint8_t* flags : {batch.status, batch.reward_types, batch.terminated, batch.truncated})
    first_lines(flags, 1);
  first_lines(batch.rewards, sizeof(double));
  for (const Column& leaf : batch.observations) first_lines(leaf.data, leaf.stride);
}

Column column_of(uint8_t type, void* rows) {
  return {type, {}, 1, size_of_type(type), static_cast<char*>(rows)};
}

nb::object share(const std::shared_ptr<Batch>& batch) {
  using Share = std::shared_ptr<Batch>;
  return nb::capsule(std::make_unique<Share>(batch).release(), [](void* pointer) noexcept {
    const std::unique_ptr<Share> owned(static_cast<Share*>(pointer));
  });
}

}  // namespace

Unpacker::Unpacker(client::Session& session, ObjectCodec& codec, nb::object hooks)
    : session_(session),
      batch_(session.batch()),
      codec_(codec),
      hooks_(std::move(hooks)),
      results_type_(hooks_.attr("results_type")),
      episodes_(hooks_.attr("monitors")),
      mapping_(share(session.shared_batch())),
      bare_(nb::cast<bool>(hooks_.attr("bare")) && batch_.observations.size() == 1),
      rewards_{column_of(ENVRING_FLOAT64, batch_.rewards)},
      terminated_{column_of(ENVRING_BOOL, batch_.terminated)},
      truncated_{column_of(ENVRING_BOOL, batch_.truncated)} {
  for (const Column& leaf : batch_.observations) leaves_.push_back({leaf});
}

void Unpacker::prepare(bool views) {
  const auto make_spare = [&](Source& source) {
    if (source.spare || source.column.type == ENVRING_NO_TYPE) return;
    source.spare = new_array(source.column.type, batch_.num_envs, source.column.shape);
  };
  for (Source* source : {&rewards_, &terminated_, &truncated_}) make_spare(*source);
  if (!views) std::ranges::for_each(leaves_, make_spare);
}

void Unpacker::forget_leaves(uint32_t env) {
  const size_t leaves = batch_.observations.size();
  for (size_t i = env * leaves; odd_count_ > 0 && i < (env + 1) * leaves; ++i) {
    odd_count_ -= odd_leaves_[i].is_valid();
    odd_leaves_[i].reset();
  }
}

void Unpacker::keep_leaf(uint32_t env, Reader reader) {
  const double leaf = reader.next().number();
  const size_t leaves = batch_.observations.size();
  if (!(leaf >= 0 && leaf < static_cast<double>(leaves))) {
    throw ProtocolError("a record names a leaf that does not exist");
  }
  nb::object value = codec_.read(reader);
  odd_leaves_.resize(batch_.num_envs * leaves);
  nb::object& slot = odd_leaves_[(env * leaves) + static_cast<size_t>(leaf)];
  odd_count_ += !slot.is_valid();
  slot = std::move(value);
}

void Unpacker::put(nb::object& dict, size_t row, nb::handle value) const {
  if (dict.is(nothing_)) dict = nb::dict();
  checked(PyDict_SetItem(dict.ptr(), nb::int_(row).ptr(), value.ptr()));
}

void Unpacker::read_record(uint32_t env, size_t row, Fields& fields) {
  // An info stays encoded, in items_, unless Python has to see it here.
  nb::object info;
  nb::object final_observation;
  nb::object step_info;
  items_.clear();
  const auto take_info = [&] {
    nb::object taken = info ? std::move(info) : bytes_of(items_);
    items_.clear();
    return taken;
  };
  for_each_part(session_.record(env), [&](Part part, std::string_view values, std::string_view) {
    switch (part) {
      case Part::kInfoItem:
        if (info) return codec_.read_items(values, info);
        items_ += values;
        return;
      case Part::kInfoObject:
        info = codec_.decode(values);
        return;
      case Part::kLeaf:
        return keep_leaf(env, Reader(values));
      case Part::kOutcome:
        put(fields[kOutcomes], row, codec_.decode(values));
        return;
      case Part::kEpisode: {
        if (!info) codec_.read_items(items_, info = nb::dict());
        const Item sums = Reader(values).next();
        episodes_.report(env, info, sums.number(0), sums.number(1),
                         static_cast<uint32_t>(sums.number(2)));
        return;
      }
      case Part::kFinalObject:
        final_observation = codec_.decode(values);
        return;
      case Part::kFinalRows:
        if (!final_observation) {
          final_observation =
              this->final_observation(env, Reader(values).expect(Kind::kBytes).data);
        }
        forget_leaves(env);
        step_info = take_info();
        return;
      case Part::kWarning:
        hooks_.attr("warn")(codec_.decode(values));
        return;
      case Part::kReply:
      case Part::kError:
        return;
    }
  });
  if (step_info) {
    put(fields[kInfos], row, step_info);
    put(fields[kResets], row, nb::make_tuple(final_observation, take_info()));
  } else if (info || !items_.empty()) {
    put(fields[kInfos], row, take_info());
  }
}

nb::object Unpacker::leaf_of(uint32_t env, size_t leaf, const char* row) const {
  const size_t index = (env * batch_.observations.size()) + leaf;
  if (index < odd_leaves_.size() && odd_leaves_[index]) return odd_leaves_[index];
  const Column& column = batch_.observations[leaf];
  return column.type == ENVRING_NO_TYPE ? nb::none()
                                        : copy_array(column.type, kNoRows, column.shape, row);
}

nb::object Unpacker::final_observation(uint32_t env, std::string_view rows) {
  nb::object leaves = bare_ ? nb::object() : nb::list();
  for (size_t leaf = 0; leaf < batch_.observations.size(); ++leaf) {
    const uint64_t bytes = batch_.observations[leaf].stride;
    if (rows.size() < bytes) throw ProtocolError("a final observation is too short");
    if (bare_) return leaf_of(env, leaf, rows.data());
    nb::borrow<nb::list>(leaves).append(leaf_of(env, leaf, rows.data()));
    rows.remove_prefix(bytes);
  }
  return hooks_.attr("nest")(leaves);
}

nb::object Unpacker::gather(Source& source, Envs envs, bool views) const {
  const Column& column = source.column;
  const bool all = session_.is_all(envs);
  if (all && views)
    return view_array(column.type, batch_.num_envs, column.shape, column.data, mapping_);
  nb::object array = all && source.spare ? std::move(source.spare)
                                         : new_array(column.type, std::ssize(envs), column.shape);
  if (all) {
    std::memcpy(data_of(array), column.data, envs.size() * column.stride);
    return array;
  }
  for (size_t i = 0; i < envs.size(); ++i) {
    std::memcpy(data_of(array) + (i * column.stride), column.row(envs[i]), column.stride);
  }
  return array;
}

nb::object Unpacker::leaves(Envs envs, bool views) {
  const size_t count = batch_.observations.size();
  nb::object leaves = checked(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (size_t leaf = 0; leaf < count; ++leaf) {
    const Column& column = batch_.observations[leaf];
    const auto is_odd = [&](uint32_t env) { return odd_leaves_[(env * count) + leaf].is_valid(); };
    nb::object batched;
    if (column.type != ENVRING_NO_TYPE && (odd_count_ == 0 || std::ranges::none_of(envs, is_odd))) {
      batched = gather(leaves_[leaf], envs, views);
    } else {
      nb::list values;
      for (const uint32_t env : envs) values.append(leaf_of(env, leaf, column.row(env)));
      batched = values;
    }
    PyTuple_SET_ITEM(leaves.ptr(), leaf, batched.release().ptr());
  }
  return leaves;
}

nb::object Unpacker::reward_dtype(Envs envs) const {
  const auto as_object = [](uint8_t type) {
    return nb::borrow(reinterpret_cast<PyObject*>(dtype_of(type)));
  };
  uint32_t seen = 0;
  for (const uint32_t env : envs) {
    const uint8_t type = without_plain(batch_.reward_types[env]);
    if (type >= ENVRING_FLOAT64) return as_object(ENVRING_FLOAT64);
    seen |= 1U << type;
  }
  nb::object dtype = as_object(ENVRING_BOOL);
  for (uint8_t type = ENVRING_BOOL; type < ENVRING_FLOAT64; ++type) {
    if ((seen >> type & 1) == 0) continue;
    dtype = checked(reinterpret_cast<PyObject*>(
        PyArray_PromoteTypes(reinterpret_cast<PyArray_Descr*>(dtype.ptr()), dtype_of(type))));
  }
  return dtype;
}

void Unpacker::prefetch_records(Envs envs, size_t at, size_t& fetched) const {
  for (fetched = std::max(fetched, at); fetched < std::min(at + 12, envs.size()); ++fetched) {
    batch_.results.prefetch<false>(envs[fetched]);
  }
}

// The infos as columns, or None unless the records hold only numeric info items.
nb::object Unpacker::columns() {
  InfoColumns columns(codec_, nb::none(), batch_.num_envs);
  const Records records = batch_.results;
  size_t fetched = 0;
  for (uint32_t env = 0; env < batch_.num_envs; ++env) {
    if (records.empty(env)) continue;
    prefetch_records(session_.all_envs(), env, fetched);
    const auto* entries = patterns_.read(session_.record(env));
    if (entries == nullptr) return nb::none();
    for (size_t place = 0; const InfoPatterns::Entry& entry : *entries) {
      if (!columns.add_number(env, place++, entry.key, entry.value)) return nb::none();
    }
  }
  return columns.infos;
}

nb::object Unpacker::results(Envs envs, Envs fresh, bool views, bool by_key) {
  prefetch(batch_);
  if (std::exchange(trusts_rows_, false)) {
    for (const uint32_t env : session_.all_envs()) forget_leaves(env);
  }
  session_.check_results(fresh);
  const bool all = session_.is_all(envs);
  Fields fields;
  fields[kInfos] = fields[kResets] = fields[kOutcomes] = fields[kRewardDtypes] = nothing_;
  fields[kColumns] = by_key && odd_count_ == 0 ? columns() : nb::none();
  const Records records = batch_.results;
  const size_t unread = fields[kColumns].is_none() ? fresh.size() : 0;
  for (size_t i = 0, fetched = 0; i < unread; ++i) {
    if (odd_count_ > 0) forget_leaves(fresh[i]);
    if (records.empty(fresh[i])) continue;
    prefetch_records(fresh, i, fetched);
    read_record(fresh[i], all ? fresh[i] : i, fields);
  }

  session_.forget_records();
  trim(items_);

  fields[kEnvs] = all ? nb::none() : new_array(ENVRING_INT64, std::ssize(envs));
  if (!all) std::ranges::copy(envs, data_of<int64_t>(fields[kEnvs]));
  fields[kLeaves] = leaves(envs, views);
  fields[kRewards] = gather(rewards_, envs, false);
  fields[kRewardDtype] = reward_dtype(envs);
  const auto differs = [&](uint32_t env) {
    return batch_.reward_types[env] != batch_.reward_types[envs[0]];
  };
  if (!all && std::ranges::any_of(envs, differs)) {
    for (size_t i = 0; i < envs.size(); ++i)
      put(fields[kRewardDtypes], i, reward_dtype(envs.subspan(i, 1)));
  }
  fields[kTerminated] = gather(terminated_, envs, false);
  fields[kTruncated] = gather(truncated_, envs, false);
  // Makes the Results as tuple.__new__() would, without the Python code of its constructor.
  auto* type = reinterpret_cast<PyTypeObject*>(results_type_.ptr());
  nb::object results = checked(type->tp_alloc(type, kResultsFields));
  for (size_t i = 0; i < kResultsFields; ++i) {
    PyTuple_SET_ITEM(results.ptr(), i, fields[i].release().ptr());
  }
  return results;
}

}  // namespace envring::python
