// The daemon's settings, and its TOML file. docs/commands.md describes the format.
#pragma once

#include <string>
#include <vector>

#include "server/daemon/server.h"

namespace envring::server {

inline constexpr int kConfigVersion = 1;

struct PoolConfig {
  control::CreateT request;
  Nanos idle_timeout = kNever;
  bool needs_python = false;  // even if its env is a native one
};

struct Config {
  std::string socket;
  std::string log_file;
  std::string log_level = "info";
  ServerOptions server;
  std::vector<PoolConfig> pools;

  // One line a setting, for --check.
  std::string describe() const;
};

// Throws std::invalid_argument, with the file, the line and the cause.
Config read_config(const std::string& path);

}  // namespace envring::server
