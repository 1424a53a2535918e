#include "envs/catalogue.h"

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
    {"Acrobot", 1, 1, acrobot},
    {"Ant", 4, 5, ant},
    {"CartPole", 1, 1, cart_pole},
    {"HalfCheetah", 4, 5, half_cheetah},
    {"Hopper", 4, 5, hopper},
    {"Humanoid", 4, 5, humanoid},
    {"HumanoidStandup", 4, 5, humanoid_standup},
    {"InvertedDoublePendulum", 4, 5, inverted_double_pendulum},
    {"InvertedPendulum", 4, 5, inverted_pendulum},
    {"MountainCar", 0, 0, mountain_car},
    {"MountainCarContinuous", 0, 0, mountain_car_continuous},
    {"Pendulum", 1, 1, pendulum},
    {"Pusher", 5, 5, pusher},
    {"Reacher", 4, 5, reacher},
    {"Swimmer", 4, 5, swimmer},
    {"Table", 0, 0, table},
    {"Walker2d", 4, 5, walker2d},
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
