#include "server/daemon/flags.h"

#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>

#include <CLI/CLI.hpp>

#include "server/daemon/units.h"
#include "shared/system/address.h"
#include "shared/system/channel.h"

namespace envring::server {
namespace {

void expect_answer(const std::string& socket) {
  Channel channel(connect_to(socket));
  Message stats(control::StatsT{});
  stats.request = 1;
  channel.send(std::move(stats));
  if (!wait_for_fd(channel.fd(), POLLIN, 3 * kSecond) ||
      channel.receive().body.AsReport() == nullptr) {
    throw std::runtime_error("the daemon at " + socket + " does not answer");
  }
}

}  // namespace

Config parse_flags(int argc, char** argv) {
  CLI::App app("Runs envring's daemon, whose named pools outlive their trainers.", "envring serve");
  std::string file, socket, log_file, log_level, idle_timeout, python;
  bool check = false;
  bool ping = false;
  app.add_option("config,-c,--config", file, "A TOML file of settings and pools");
  app.add_option("--socket", socket,
                 "Where to listen (default: $ENVRING_SOCKET, or " + daemon_address() + ")");
  app.add_option("--log-file", log_file, "Also log to this file, which rotates");
  app.add_option("--log-level", log_level, "debug, info, warn, error or off");
  app.add_option("--idle-timeout", idle_timeout,
                 "End a pool that a trainer named once it is idle this long, such as 30min");
  app.add_option("--python", python, "The interpreter for the config's pools")->take_last();
  app.add_flag("--check", check, "Print the settings as they were understood, and exit");
  app.add_flag("--ping", ping,
               "Exit with 0 if a daemon answers at the socket within 3 s, else with 1");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }

  Config config = file.empty() ? Config() : read_config(file);
  if (!socket.empty()) config.socket = socket;
  if (config.socket.empty()) config.socket = daemon_address();
  if (!log_file.empty()) config.log_file = log_file;
  if (!log_level.empty()) config.log_level = log_level;
  if (!idle_timeout.empty()) config.server.idle_timeout = from_seconds(parse_seconds(idle_timeout));
  if (!python.empty()) config.server.python = python;
  // Without --python, as in a C++ install, native pools get no Python envs. `envring serve` always
  // passes --python.
  for (PoolConfig& pool : config.pools) {
    if (python.empty() && !pool.needs_python) pool.request.use_python = false;
  }
  if (ping) {
    expect_answer(config.socket);
    std::exit(0);
  }
  if (check) {
    std::fputs(config.describe().c_str(), stdout);
    std::exit(0);
  }
  return config;
}

}  // namespace envring::server
