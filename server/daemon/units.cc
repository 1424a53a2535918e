#include "server/daemon/units.h"

#include <cctype>
#include <charconv>
#include <map>
#include <stdexcept>
#include <string>

namespace envring::server {
namespace {

using Units = std::map<std::string, double, std::less<>>;

double parse(std::string_view text, const Units& units, const char* examples) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    // A no-break space, as a word processor leaves it.
    if (text.substr(i).starts_with("\xc2\xa0")) {
      ++i;
    } else if (text[i] != ' ' && text[i] != '\t' && text[i] != '_') {
      plain += static_cast<char>(std::tolower(static_cast<unsigned char>(text[i])));
    }
  }
  double number = 0;
  const char* const end = plain.data() + plain.size();
  const auto [rest, error] = std::from_chars(plain.data(), end, number);
  const auto unit = units.find(std::string_view(rest, end));
  if (error != std::errc() || unit == units.end() ||
      !(number > 0 && number * unit->second < 1e18)) {
    throw std::invalid_argument("\"" + std::string(text) + "\" is not " + examples);
  }
  return number * unit->second;
}

}  // namespace

uint64_t parse_bytes(std::string_view text) {
  Units units = {{"", 1}, {"b", 1}, {"bytes", 1}};
  double decimal = 1;
  double binary = 1;
  for (const std::string letter : {"k", "m", "g", "t"}) {
    units[letter + "b"] = decimal *= 1000;
    units[letter] = units[letter + "i"] = units[letter + "ib"] = binary *= 1024;
  }
  return static_cast<uint64_t>(
      parse(text, units, R"(a size above zero, such as "2GB" or "1.5 GiB")"));
}

double parse_seconds(std::string_view text) {
  static const Units units = {{"", 1},         {"ms", 1e-3},    {"s", 1},       {"sec", 1},
                              {"second", 1},   {"seconds", 1},  {"m", 60},      {"min", 60},
                              {"minute", 60},  {"minutes", 60}, {"h", 3600},    {"hour", 3600},
                              {"hours", 3600}, {"d", 86400},    {"day", 86400}, {"days", 86400}};
  return parse(text, units, R"(a duration above zero, such as "90s", "10 min" or "2h")");
}

}  // namespace envring::server
