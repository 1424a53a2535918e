// The daemon's command line, over its config file.
#pragma once

#include "server/daemon/config.h"

namespace envring::server {

// Exits for --help, --check or a bad flag. Throws std::invalid_argument for a bad config file.
Config parse_flags(int argc, char** argv);

}  // namespace envring::server
