// The built-in envs. Each function gives the plug-in for one version of one env.
#pragma once

#include "envring/env.hpp"
#include "shared/plugin.h"

namespace envring::envs {

template <class Env>
const envring_plugin* built_in() {
  using Batch = env::internal::Batch<Env>;
  static const Plugin plugin{Batch::table(), Batch::rebuild};
  return &plugin;
}

const envring_plugin* acrobot(int version);
const envring_plugin* cart_pole(int version);
const envring_plugin* mountain_car(int version);
const envring_plugin* mountain_car_continuous(int version);
const envring_plugin* pendulum(int version);
const envring_plugin* table(int version);

const envring_plugin* ant(int version);
const envring_plugin* half_cheetah(int version);
const envring_plugin* hopper(int version);
const envring_plugin* humanoid(int version);
const envring_plugin* humanoid_standup(int version);
const envring_plugin* inverted_double_pendulum(int version);
const envring_plugin* inverted_pendulum(int version);
const envring_plugin* pusher(int version);
const envring_plugin* reacher(int version);
const envring_plugin* swimmer(int version);
const envring_plugin* walker2d(int version);

}  // namespace envring::envs
