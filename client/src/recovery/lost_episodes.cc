#include "client/src/recovery/lost_episodes.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "shared/data_plane/result.h"

namespace envring::client {

void LostEpisodes::set_loss(uint32_t env, std::optional<Loss> loss) {
  count_ += loss.has_value() - envs_[env].loss.has_value();
  envs_[env].loss = std::move(loss);
}

void LostEpisodes::on_delivered(uint32_t index) {
  envs_.resize(batch_.num_envs);
  Env& env = envs_[index];
  Frame& last = env.last ? *env.last : env.last.emplace();
  batch_.copy_rows(index, last.rows);
  last.parts.clear();
  trim(last.parts);
  for_each_part(batch_.results.read(index, buffer_),
                [&](Part part, std::string_view, std::string_view whole) {
                  if (part == Part::kFinalRows) last.parts.clear();
                  if (part == Part::kLeaf) last.parts += whole;
                });
  trim(buffer_);
  env.ended = (batch_.status[index] & kEnded) != 0;
  if (env.loss) set_loss(index, std::nullopt);
}

void LostEpisodes::lose(uint32_t index, const std::string& reason) {
  const Env& env = envs_.at(index);
  Loss loss{reason, {.parts = std::string(batch_.results.read(index, buffer_))}};
  batch_.copy_rows(index, loss.next.rows);
  batch_.set_rows(index, env.last.value().rows);
  // An episode that was over has lost nothing, and its autoreset is still due.
  batch_.status[index] = env.ended ? kEnded : 0;
  set_loss(index, env.ended ? std::nullopt : std::optional(std::move(loss)));
}

void LostEpisodes::inherit(uint32_t index, std::string_view rows, bool ended,
                           const std::string& reason) {
  on_delivered(index);
  Env& env = envs_[index];
  if (rows.size() == env.last->rows.size()) env.last->rows = rows;
  env.ended = ended;
  lose(index, reason);
}

void LostEpisodes::truncate(uint32_t index, Autoreset mode) const {
  const Env& env = envs_[index];
  std::string record = env.last.value().parts;
  Writer writer(record);
  writer.part(Part::kInfoItem);
  writer.text(kFailureKey);
  writer.text(env.loss.value().reason);
  batch_.results.assign(index, record);
  batch_.clear_outcome(index);
  batch_.truncated[index] = 1;
  batch_.status[index] = kEnded;
  if (mode != Autoreset::kSameStep) return;
  batch_.append_final_rows(index);
  batch_.results.append(index, env.loss->next.parts);
  batch_.set_rows(index, env.loss->next.rows);
  batch_.status[index] = 0;
}

void LostEpisodes::take_back(uint32_t index) const {
  batch_.set_rows(index, envs_[index].last.value().rows);
  batch_.status[index] = 0;
}

void LostEpisodes::save(uint32_t index, Value& saved) const {
  if (!is_lost(index)) return;
  const Env& env = envs_[index];
  Value info = Value::dict();
  for_each_part(env.loss->next.parts, [&](Part part, std::string_view values, std::string_view) {
    for (Reader reader(values); part == Part::kInfoItem && !reader.done();) {
      info.append(Value::read(reader));
    }
  });
  saved.set("observation", Value::bytes(env.loss->next.rows));
  saved.set("lost", Value::dict()
                        .set("reason", Value::text(env.loss->reason))
                        .set("observation", Value::bytes(env.last->rows))
                        .set("info", info));
}

void LostEpisodes::check(const Value& saved) {
  const Value& lost = saved.get("lost");
  if (lost.is_none()) return;
  if (lost.kind() != Kind::kDict || lost.get("info").kind() != Kind::kDict ||
      lost.get("observation").data().size() != saved.get("observation").data().size()) {
    throw std::invalid_argument("the snapshot is corrupted: a lost episode does not fit its env");
  }
}

void LostEpisodes::load(uint32_t index, const Value& saved) {
  const Value& lost = saved.get("lost");
  if (lost.is_none()) return;
  const std::string leaves(batch_.results.read(index, buffer_));
  std::string record = leaves;
  Writer writer(record);
  const std::vector<Value>& items = lost.get("info").items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (i % 2 == 0) writer.part(Part::kInfoItem);
    items[i].write(writer);
  }
  batch_.results.assign(index, record);
  inherit(index, lost.get("observation").data(), false, lost.get("reason").data());
  batch_.results.assign(index, leaves);
}

}  // namespace envring::client
