// Seals and opens the bytes of proto/snapshot.h.
#pragma once

#include <string>
#include <string_view>

#include "shared/values/value.h"

namespace envring::client {

std::string pack_snapshot(const Value& content);
// Completes a snapshot that has room for a SnapshotHeader, and then its encoded content.
void write_snapshot_header(std::string& snapshot);

// The content has an "id" that is a text, and "envs" that are a list of dicts. What is in those is
// for the worker to check. Throws std::invalid_argument with the cause.
Value open_snapshot(std::string_view bytes, bool allow_pickle);

}  // namespace envring::client
