#include "client/src/saving/snapshot.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include <boost/crc.hpp>

#include "proto/snapshot.h"

namespace envring::client {
namespace {

uint32_t checksum_of(std::string_view bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

[[noreturn]] void refuse(const std::string& cause) {
  throw std::invalid_argument("the snapshot " + cause);
}

Value content_of(std::string_view body) {
  try {
    Value content = Value::decode(body);
    const auto is_dict = [](const Value& value) { return value.kind() == Kind::kDict; };
    const auto is_env = [&](const Value& env) {
      return is_dict(env) &&
             std::ranges::all_of(std::array{"state", "parameters", "pending", "kwargs"},
                                 [&](const char* key) { return is_dict(env.get(key)); });
    };
    if (is_dict(content) && content.get("id").kind() == Kind::kText &&
        content.get("envs").kind() == Kind::kList &&
        std::ranges::all_of(content.get("envs").items(), is_env)) {
      return content;
    }
  } catch (const ProtocolError& error) {
    refuse(std::string("is corrupted: ") + error.what());
  }
  refuse("is corrupted: it lacks an id or its envs");
}

bool holds_pickles(const Value& content) {
  const auto has_objects = [](const Value& env) { return env.find("pickle") != nullptr; };
  return !content.is_free_of_pickles() ||
         std::ranges::any_of(content.get("envs").items(), has_objects);
}

// Python would take the last of two equal keys, and Value::find() takes the first.
bool repeats_a_key(const Value& dict) {
  std::set<std::string_view> keys;
  for (size_t i = 0; i < dict.items().size(); i += 2) keys.insert(dict.at(i).data());
  return 2 * keys.size() != dict.items().size();
}

}  // namespace

void write_snapshot_header(std::string& snapshot) {
  const std::string_view body = std::string_view(snapshot).substr(sizeof(SnapshotHeader));
  const SnapshotHeader header{kSnapshotMagic, kSnapshotVersion, checksum_of(body), body.size()};
  std::memcpy(snapshot.data(), &header, sizeof header);
}

std::string pack_snapshot(const Value& content) {
  std::string snapshot(sizeof(SnapshotHeader), '\0');
  snapshot.reserve(snapshot.size() + content.size_bound());
  Writer writer(snapshot);
  content.write(writer);
  write_snapshot_header(snapshot);
  return snapshot;
}

Value open_snapshot(std::string_view bytes, bool allow_pickle) {
  const std::string_view magic(kSnapshotMagic.data(), kSnapshotMagic.size());
  if (!magic.starts_with(bytes.substr(0, magic.size()))) {
    refuse("is not one of envring's, or its start is corrupted");
  }
  SnapshotHeader header{};
  if (bytes.size() < sizeof header) {
    refuse("is truncated: it has only " + std::to_string(bytes.size()) + " bytes");
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version == 0 || header.version > kSnapshotVersion) {
    refuse("has version " + std::to_string(header.version) +
           " of the format, and this envring reads up to " + std::to_string(kSnapshotVersion) +
           ". Unless it is corrupted, upgrade envring.");
  }
  const std::string_view body = bytes.substr(sizeof header);
  if (body.size() != header.size) {
    refuse(std::string(body.size() < header.size ? "is truncated" : "is corrupted") +
           ": its header promises " + std::to_string(header.size) + " bytes, and " +
           std::to_string(body.size()) + " follow");
  }
  if (checksum_of(body) != header.checksum) refuse("is corrupted: its checksum does not match");

  Value content = content_of(body);
  if (repeats_a_key(content) || std::ranges::any_of(content.get("envs").items(), repeats_a_key)) {
    refuse("is corrupted: it has a key twice");
  }
  if (!allow_pickle && holds_pickles(content)) {
    refuse(
        "holds pickled Python objects, and opening those can run any code. If you trust its "
        "source, pass allow_pickle.");
  }
  return content;
}

}  // namespace envring::client
