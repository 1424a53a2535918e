#include "shared/system/log.h"

#include <memory>
#include <stdexcept>

#include <spdlog/logger.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace envring::log {
namespace {

constexpr size_t kFileBytes = 8U << 20;
constexpr size_t kOldFiles = 3;

spdlog::logger& logger() {
  static spdlog::logger instance("envring");
  return instance;
}

void write(spdlog::level::level_enum level, std::string_view text) {
  logger().log(level, spdlog::string_view_t(text.data(), text.size()));
}

}  // namespace

void start(const std::string& level, const std::string& file) {
  const spdlog::level::level_enum lowest = spdlog::level::from_str(level);
  if (lowest == spdlog::level::off && level != "off") {
    throw std::runtime_error("'" + level +
                             "' is not a log level: use debug, info, warn, error or off");
  }
  logger().sinks() = {std::make_shared<spdlog::sinks::stderr_sink_st>()};
  if (!file.empty()) {
    try {
      logger().sinks().push_back(
          std::make_shared<spdlog::sinks::rotating_file_sink_st>(file, kFileBytes, kOldFiles));
    } catch (const spdlog::spdlog_ex& failure) {
      throw std::runtime_error(failure.what());
    }
  }
  logger().set_pattern("[%Y-%m-%d %H:%M:%S] envring %l: %v");
  logger().set_level(lowest);
  logger().flush_on(spdlog::level::debug);
}

void debug(std::string_view text) { write(spdlog::level::debug, text); }
void info(std::string_view text) { write(spdlog::level::info, text); }
void warn(std::string_view text) { write(spdlog::level::warn, text); }
void error(std::string_view text) { write(spdlog::level::err, text); }

}  // namespace envring::log
