// How a C++ trainer gets a pool: which server, which backend, and whether it exists already.
#pragma once

#include <string>

#include "client/src/session/session.h"
#include "envring/pool.h"

namespace envring::client {

Grant launch(const std::string& id, uint32_t num_envs, const Options& options);
Grant attach(const std::string& name, const std::string& settings);

}  // namespace envring::client
