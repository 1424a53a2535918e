#include "client/bindings/unpacker.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "client/bindings/results.h"
#include "shared/result.h"

namespace envring::python {
namespace {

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
      on_episode_(hooks_.attr("on_episode")),
      mapping_(share(session.shared_batch())),
      bare_(nb::cast<bool>(hooks_.attr("bare")) && batch_.observations.size() == 1) {}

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

void Unpacker::read_record(uint32_t env, size_t row, const Sparse& sparse) {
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
        sparse.outcomes[nb::int_(row)] = codec_.decode(values);
        return;
      case Part::kEpisode: {
        if (!info) codec_.read_items(items_, info = nb::dict());
        const Item sums = Reader(values).next();
        on_episode_(env, info, sums.number(0), sums.number(1),
                    static_cast<int64_t>(sums.number(2)));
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
    const nb::int_ key(row);
    sparse.infos[key] = step_info;
    sparse.resets[key] = nb::make_tuple(final_observation, take_info());
  } else if (info || !items_.empty()) {
    sparse.infos[nb::int_(row)] = take_info();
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

nb::object Unpacker::gather(uint8_t type, std::span<const uint64_t> shape, void* rows, Envs envs,
                            bool views) const {
  if (session_.is_all(envs)) {
    return views ? view_array(type, batch_.num_envs, shape, rows, mapping_)
                 : copy_array(type, batch_.num_envs, shape, rows);
  }
  size_t bytes = size_of_type(type);
  for (const uint64_t length : shape) bytes *= length;
  nb::object array = new_array(type, std::ssize(envs), shape);
  for (size_t i = 0; i < envs.size(); ++i) {
    std::memcpy(data_of(array) + (i * bytes), static_cast<const char*>(rows) + (envs[i] * bytes),
                bytes);
  }
  return array;
}

nb::object Unpacker::leaves(Envs envs, bool views) const {
  const size_t count = batch_.observations.size();
  nb::object leaves = checked(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (size_t leaf = 0; leaf < count; ++leaf) {
    const Column& column = batch_.observations[leaf];
    const auto is_odd = [&](uint32_t env) { return odd_leaves_[(env * count) + leaf].is_valid(); };
    nb::object batched;
    if (column.type != ENVRING_NO_TYPE && (odd_count_ == 0 || std::ranges::none_of(envs, is_odd))) {
      batched = gather(column.type, column.shape, column.data, envs, views);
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

nb::object Unpacker::results(Envs envs, Envs fresh, bool views) {
  session_.check_results(fresh);
  const bool all = session_.is_all(envs);
  const Sparse sparse;
  const Records records = batch_.results;
  for (size_t i = 0; i < fresh.size(); ++i) {
    if (odd_count_ > 0) forget_leaves(fresh[i]);
    if (!records.empty(fresh[i])) read_record(fresh[i], all ? fresh[i] : i, sparse);
  }

  std::array<nb::object, kResultsFields> fields;
  fields[kEnvs] = all ? nb::none() : new_array(ENVRING_INT64, std::ssize(envs));
  if (!all) std::ranges::copy(envs, data_of<int64_t>(fields[kEnvs]));
  fields[kLeaves] = leaves(envs, views);
  fields[kRewards] = gather(ENVRING_FLOAT64, {}, batch_.rewards, envs, false);
  fields[kRewardDtype] = reward_dtype(envs);
  fields[kTerminated] = gather(ENVRING_BOOL, {}, batch_.terminated, envs, false);
  fields[kTruncated] = gather(ENVRING_BOOL, {}, batch_.truncated, envs, false);
  fields[kInfos] = sparse.infos;
  fields[kResets] = sparse.resets;
  fields[kOutcomes] = sparse.outcomes;
  // As tuple.__new__() makes a subclass's, without the Python code of a NamedTuple's constructor.
  auto* type = reinterpret_cast<PyTypeObject*>(results_type_.ptr());
  nb::object results = checked(type->tp_alloc(type, kResultsFields));
  for (size_t i = 0; i < kResultsFields; ++i) {
    PyTuple_SET_ITEM(results.ptr(), i, fields[i].release().ptr());
  }
  return results;
}

}  // namespace envring::python
