#include "client/bindings/unpacker.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "shared/result.h"

namespace envring::python {
namespace {

nb::object& or_new_dict(nb::object& info) {
  if (!info) info = nb::dict();
  return info;
}

void set_item(const nb::object& target, nb::handle key, nb::handle value) {
  checked(PyObject_SetItem(target.ptr(), key.ptr(), value.ptr()));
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
      add_info_(hooks_.attr("add_info")),
      on_episode_(hooks_.attr("on_episode")),
      mapping_(share(session.shared_batch())),
      bare_(nb::cast<bool>(hooks_.attr("bare")) && batch_.observations.size() == 1),
      odd_leaves_(session.is_native() ? 0 : batch_.num_envs * batch_.observations.size()) {}

void Unpacker::raise_failure(Envs slots) {
  if (const std::optional<uint32_t> slot = session_.first_failed(slots)) {
    const EnvError error(session_.record(*slot));
    const std::string who = *slot < batch_.num_envs ? describe_envs(*slot, *slot + 1) : "the twin";
    hooks_.attr("raise_error")(text_of(who), error.bad_input, text_of(error.text),
                               bytes_of(error.exception));
  }
}

void Unpacker::forget_leaves(uint32_t env) {
  const size_t leaves = batch_.observations.size();
  for (size_t i = env * leaves; odd_count_ > 0 && i < (env + 1) * leaves; ++i) {
    odd_count_ -= odd_leaves_[i].is_valid();
    odd_leaves_[i].reset();
  }
}

Unpacker::Parsed Unpacker::parse(uint32_t env, InfoColumns* columns, size_t row) {
  Parsed parsed;
  nb::object final_object;
  nb::object* info = &parsed.info;
  for (Reader reader(session_.record(env)); !reader.done();) {
    switch (reader.part()) {
      case Part::kInfoItem:
        if (columns != nullptr) {
          columns->add_item(row, reader);
        } else {
          const nb::object key = codec_.read_key(reader.next(), reader);
          set_item(or_new_dict(*info), key, codec_.read(reader));
        }
        break;
      case Part::kInfoObject:
      case Part::kReply:
        *info = codec_.read(reader);
        break;
      case Part::kLeaf: {
        const double leaf = reader.next().number();
        const size_t leaves = batch_.observations.size();
        if (!(leaf >= 0 && leaf < static_cast<double>(leaves)) || odd_leaves_.empty() ||
            env >= batch_.num_envs) {
          throw ProtocolError("a record names a leaf that does not exist");
        }
        nb::object& slot = odd_leaves_[(env * leaves) + static_cast<size_t>(leaf)];
        nb::object value = codec_.read(reader);
        odd_count_ += !slot.is_valid();
        slot = std::move(value);
        break;
      }
      case Part::kOutcome:
        parsed.outcome = codec_.read(reader);
        break;
      case Part::kEpisode: {
        const Item sums = reader.next();
        on_episode_(env, or_new_dict(*info), sums.number(0), sums.number(1),
                    static_cast<int64_t>(sums.number(2)));
        break;
      }
      case Part::kFinalObject:
        final_object = codec_.read(reader);
        break;
      case Part::kFinalRows: {
        const std::string_view rows = reader.expect(Kind::kBytes).data;
        parsed.final_observation = final_object ? final_object : final_observation(env, rows);
        if (env < batch_.num_envs) forget_leaves(env);
        info = &parsed.reset_info;
        break;
      }
      case Part::kWarning:
        hooks_.attr("warn")(codec_.read(reader));
        break;
      case Part::kError:
        reader.skip();
        break;
    }
  }
  return parsed;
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
  if (is_all(envs)) {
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

nb::object Unpacker::observations(Envs envs, bool views) {
  const size_t count = batch_.observations.size();
  nb::object leaves;
  for (size_t leaf = 0; leaf < count; ++leaf) {
    const Column& column = batch_.observations[leaf];
    const auto is_odd = [&](uint32_t env) { return odd_leaves_[(env * count) + leaf].is_valid(); };
    nb::object batched;
    if (column.type != ENVRING_NO_TYPE && (odd_count_ == 0 || std::ranges::none_of(envs, is_odd))) {
      batched = gather(column.type, column.shape, column.data, envs, views);
      if (bare_) return batched;
    } else {
      nb::list values;
      for (const uint32_t env : envs) values.append(leaf_of(env, leaf, column.row(env)));
      batched = values;
    }
    if (!leaves) leaves = nb::list();
    nb::borrow<nb::list>(leaves).append(batched);
  }
  // Only an error needs the envs' numbers, and it is rare.
  const nb::object ids =
      is_all(envs) ? nb::none() : copy_array(ENVRING_UINT32, std::ssize(envs), {}, envs.data());
  return hooks_.attr("batch")(leaves ? leaves : nb::list(), ids);
}

nb::object Unpacker::gymnasium_step(Envs envs, bool views) {
  raise_failure(envs);
  const nb::object rewards = gather(ENVRING_FLOAT64, {}, batch_.rewards, envs, false);
  const nb::object terminated = gather(ENVRING_BOOL, {}, batch_.terminated, envs, false);
  const nb::object truncated = gather(ENVRING_BOOL, {}, batch_.truncated, envs, false);
  const bool ends_are_special =
      session_.settings().autoreset == Autoreset::kSameStep || session_.settings().report_episodes;

  InfoColumns columns(codec_, add_info_, envs.size());
  const Records results = batch_.results;
  for (size_t row = 0; row < envs.size(); ++row) {
    const uint32_t env = envs[row];
    if (odd_count_ > 0) forget_leaves(env);
    if (results.empty(env)) continue;
    const bool special = ends_are_special && (batch_.terminated[env] | batch_.truncated[env]) != 0;
    Parsed parsed = parse(env, special ? nullptr : &columns, row);
    if (parsed.outcome) hooks_.attr("set_reward")(rewards, row, env, parsed.outcome[0]);
    if (parsed.final_observation) {
      columns.add_ending(row, parsed.final_observation, parsed.info);
      parsed.info = parsed.reset_info;
    }
    if (parsed.info) columns.add_info(row, parsed.info);
  }
  return nb::make_tuple(observations(envs, views), rewards, terminated, truncated, columns.infos);
}

nb::object Unpacker::gymnasium_reset(Envs envs, bool views) {
  raise_failure(envs);
  InfoColumns columns(codec_, add_info_, batch_.num_envs);
  for (const uint32_t env : envs) {
    forget_leaves(env);
    if (const Parsed parsed = parse(env, &columns, env); parsed.info)
      columns.add_info(env, parsed.info);
  }
  return nb::make_tuple(observations(session_.all_envs(), views), columns.infos);
}

nb::object Unpacker::reward_of(uint32_t env) const {
  const uint8_t type = batch_.reward_types[env];
  nb::object reward = nb::float_(batch_.rewards[env]);
  if (size_of_type(type) == 0) return reward;
  return nb::borrow(reinterpret_cast<PyObject*>(dtype_of(type)->typeobj))(reward);
}

// As np.stack() of the rewards that the envs gave.
nb::object Unpacker::sb3_rewards() const {
  const std::span<const uint8_t> types(batch_.reward_types, batch_.num_envs);
  const uint8_t first = without_plain(types[0]);
  nb::object rewards = copy_array(ENVRING_FLOAT64, batch_.num_envs, {}, batch_.rewards);
  if (std::ranges::any_of(types,
                          [](uint8_t type) { return without_plain(type) == ENVRING_FLOAT64; }))
    return rewards;
  if (size_of_type(first) != 0 &&
      std::ranges::all_of(types, [&](uint8_t type) { return without_plain(type) == first; })) {
    return checked(PyArray_Cast(as_array(rewards.ptr()), dtype_of(first)->type_num));
  }
  nb::list each;
  for (const uint32_t env : session_.all_envs()) each.append(reward_of(env));
  return hooks_.attr("stack")(each);
}

nb::object Unpacker::sb3_step() {
  const Envs envs = session_.all_envs();
  raise_failure(envs);
  nb::object dones = new_array(ENVRING_BOOL, batch_.num_envs);
  const nb::object infos = checked(PyTuple_New(batch_.num_envs));
  nb::object resets;
  nb::object outcomes;
  for (const uint32_t env : envs) {
    if (odd_count_ > 0) forget_leaves(env);
    Parsed parsed = batch_.results.empty(env) ? Parsed() : parse(env);
    const bool terminated = batch_.terminated[env] != 0;
    const bool truncated = batch_.truncated[env] != 0;
    data_of<bool>(dones)[env] = terminated || truncated;
    set_item(or_new_dict(parsed.info), truncated_key_,
             truncated && !terminated ? Py_True : Py_False);
    if (parsed.final_observation) {
      set_item(parsed.info, terminal_key_, parsed.final_observation);
      set_item(or_new_dict(resets), nb::int_(env), or_new_dict(parsed.reset_info));
    }
    if (parsed.outcome) set_item(or_new_dict(outcomes), nb::int_(env), parsed.outcome);
    PyTuple_SET_ITEM(infos.ptr(), env, parsed.info.release().ptr());
  }

  nb::object rewards = sb3_rewards();
  if (outcomes) {
    nb::list each;
    for (const uint32_t env : envs) each.append(reward_of(env));
    const nb::object stacked = hooks_.attr("stack_outcomes")(each, dones, infos, outcomes);
    rewards = stacked[0];
    dones = stacked[1];
  }
  return nb::make_tuple(observations(envs, false), rewards, dones, infos,
                        resets ? resets : nb::none());
}

nb::object Unpacker::sb3_reset() {
  for (const uint32_t env : session_.all_envs()) forget_leaves(env);
  const nb::list infos = replies(session_.all_envs());
  return nb::make_tuple(observations(session_.all_envs(), false),
                        checked(PyList_AsTuple(infos.ptr())));
}

nb::list Unpacker::replies(Envs slots) {
  raise_failure(slots);
  nb::list replies;
  for (const uint32_t slot : slots) {
    Parsed parsed = parse(slot);
    replies.append(or_new_dict(parsed.info));
  }
  return replies;
}

}  // namespace envring::python
