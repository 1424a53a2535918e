// The server's log, through spdlog. Its headers stay in log.cc, since they are slow to compile.
#pragma once

#include <string>
#include <string_view>

namespace envring::log {

// Logs to standard error from `level` up, and to `file`, which rotates, if it is not empty.
// Throws std::runtime_error for an unknown level or a file that cannot be opened.
void start(const std::string& level, const std::string& file);

void debug(std::string_view text);
void info(std::string_view text);
void warn(std::string_view text);
void error(std::string_view text);

}  // namespace envring::log
