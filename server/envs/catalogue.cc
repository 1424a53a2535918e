#include "server/envs/catalogue.h"

#include <string>

namespace envring::envs {
namespace {

struct Row {
  const char* name;
  int first_version;
  int last_version;
  const envring_plugin* (*plugin)(int version);
};

constexpr Row kCatalogue[] = {
    {"Ant", 4, 5, ant},         {"CartPole", 1, 1, cart_pole}, {"HalfCheetah", 4, 5, half_cheetah},
    {"Hopper", 4, 5, hopper},   {"Humanoid", 4, 5, humanoid},  {"Pendulum", 1, 1, pendulum},
    {"Swimmer", 4, 5, swimmer}, {"Walker2d", 4, 5, walker2d},
};

}  // namespace
}  // namespace envring::envs

extern "C" const envring_plugin* envring_get_plugin(const char* name) {
  for (const auto& row : envring::envs::kCatalogue) {
    for (int version = row.first_version; version <= row.last_version; ++version) {
      if (name == row.name + ("-v" + std::to_string(version))) return row.plugin(version);
    }
  }
  return nullptr;
}
