// envring-check: the conformance check for plug-ins.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <string_view>

#include "client/check/rules.h"
#include "shared/system/process.h"

namespace {

constexpr const char* kUsage = R"(usage: envring check PLUGIN [NAME=VALUE ...]

Plays a plug-in's env with random actions, and checks that it keeps the rules of a native env.
PLUGIN is the path of the library, such as ./libmy_env.so. The pairs are the env's kwargs.
The exit status is 1 if a rule is broken.
)";

envring::Kwargs::mapped_type value_of(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0') return text;
  return number;
}

bool holds(const envring::check::Rule& rule, const envring::check::Subject& subject) {
  try {
    const std::string excuse = rule.test(subject);
    std::printf("%-7s %s%s%s\n", excuse.empty() ? "ok" : "skipped", rule.title,
                excuse.empty() ? "" : ": ", excuse.c_str());
    return true;
  } catch (const std::exception& error) {
    std::printf("FAILED  %s: %s\n", rule.title, error.what());
    return false;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || argv[1][0] == '-') {
    const bool asked =
        argc == 2 && (std::string_view(argv[1]) == "--help" || std::string_view(argv[1]) == "-h");
    std::fputs(kUsage, asked ? stdout : stderr);
    return asked ? 0 : 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  envring::check::Subject subject{argv[1]};
  for (const std::string pair : std::span(argv + 2, argc - 2)) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) {
      std::fprintf(stderr, "envring: '%s' is not NAME=VALUE\n", pair.c_str());
      return 2;
    }
    subject.kwargs[pair.substr(0, equals)] = value_of(pair.substr(equals + 1));
  }
  setenv("ENVRING_SERVER", envring::beside_this_program("envring-server").c_str(), 0);

  const auto rules = envring::check::rules();
  if (!holds(rules[0], subject)) return 1;
  bool all = true;
  for (const envring::check::Rule& rule : rules.subspan(1)) all = holds(rule, subject) && all;
  return all ? 0 : 1;
}
