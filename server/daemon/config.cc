#include "server/daemon/config.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include <toml++/toml.h>

#include "server/daemon/units.h"
#include "shared/values/recipe.h"

namespace envring::server {
namespace {

namespace fs = std::filesystem;

using Setter = std::function<void(const toml::node&)>;

constexpr size_t kMaxFileBytes = 16U << 20;
// The parser recurses for each part of a dotted key, and has no limit of its own for them.
constexpr int kMaxKeyParts = 64;

// An error whose text already names the line of the file.
struct Located : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

std::string shortened(const std::string& text) {
  constexpr size_t kShown = 200;
  return text.size() <= kShown ? text : text.substr(0, kShown) + "...";
}

// The place after the comment or the quoted text that starts at `at`.
size_t skip_text(std::string_view toml, size_t at) {
  if (toml[at] == '#') return std::min(toml.find('\n', at), toml.size());
  const std::string triple(3, toml[at]);
  const std::string_view quote = toml.substr(at, toml.substr(at, 3) == triple ? 3 : 1);
  for (at += quote.size(); at < toml.size() && !toml.substr(at).starts_with(quote); ++at) {
    if (toml[at] == '\\' && quote[0] == '"') ++at;
  }
  // A long text may end with quotes of its own, just before its closing three.
  const size_t end = quote.size() == 3 ? toml.find_first_not_of(quote[0], at) : at + 1;
  return std::min(end, toml.size());
}

// The line of the first key that has too many parts, or zero.
size_t line_of_deep_key(std::string_view toml) {
  int parts = 1;
  for (size_t at = 0; at < toml.size();) {
    const char letter = toml[at];
    if (std::string_view("=,\n").find(letter) != std::string_view::npos) parts = 1;
    if (letter == '.' && ++parts > kMaxKeyParts)
      return 1 + std::ranges::count(toml.substr(0, at), '\n');
    at = letter == '#' || letter == '"' || letter == '\'' ? skip_text(toml, at) : at + 1;
  }
  return 0;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j + 1] + 1, diagonal + (std::tolower(letter) != b[j])});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

std::string text_of(const toml::node& node) {
  if (!node.is_string() || node.as_string()->get().empty()) {
    throw std::invalid_argument("must be a text in quotes, and not an empty one");
  }
  return node.as_string()->get();
}

uint32_t count_of(const toml::node& node) {
  const std::optional<int64_t> count = node.is_number() ? node.value<int64_t>() : std::nullopt;
  if (count > kMaxEnvs) throw std::invalid_argument("must be at most " + std::to_string(kMaxEnvs));
  if (!count || *count < 1) {
    throw std::invalid_argument("must be a whole number above zero, without quotes");
  }
  return *count;
}

// A number, or a text with a unit.
std::string quantity_of(const toml::node& node) {
  return node.is_number() ? std::to_string(node.value_or(0.0)) : text_of(node);
}

const toml::table& table_of(const toml::node& node) {
  if (!node.is_table())
    throw std::invalid_argument("must be a table, such as [pools.NAME] with single brackets");
  return *node.as_table();
}

Value value_of(const toml::node& node, int depth = 0) {
  // A recipe holds the kwargs one level down.
  if (depth >= kMaxDepth)
    throw std::invalid_argument("is nested more than " + std::to_string(kMaxDepth - 1) + " deep");
  if (node.is_boolean()) return Value::boolean(node.as_boolean()->get());
  if (node.is_integer()) return Value::integer(node.as_integer()->get());
  if (node.is_floating_point()) return Value::real(node.as_floating_point()->get());
  if (node.is_string()) return Value::text(node.as_string()->get());
  Value result = node.is_array() ? Value::list() : Value::dict();
  if (node.is_array()) {
    for (const toml::node& item : *node.as_array()) result.append(value_of(item, depth + 1));
  } else if (node.is_table()) {
    for (const auto& [key, item] : *node.as_table())
      result.set(key.str(), value_of(item, depth + 1));
  } else {
    throw std::invalid_argument("holds a date or a time, which no env takes; put it in quotes");
  }
  return result;
}

class Parser {
 public:
  explicit Parser(std::string path) : path_(std::move(path)) {}

  Config parse() {
    const toml::table root = load();
    const toml::node* version = root.get("version");
    if (version != nullptr && version->is_number() && version->value<int64_t>() != kConfigVersion) {
      fail(version->source(), "this envring reads version " + std::to_string(kConfigVersion) +
                                  " of the format. For a later one, upgrade envring.");
    }
    read(root, "at the top level",
         {{"version", count_of},
          {"server", [&](const toml::node& node) { read_server(table_of(node)); }},
          {"pools", [&](const toml::node& node) {
             for (const auto& [name, pool] : table_of(node))
               read_pool(std::string(name.str()), pool);
           }}});
    return std::move(config_);
  }

 private:
  [[noreturn]] void fail(const toml::source_region& where, const std::string& cause) const {
    throw Located(path_ + ", line " + std::to_string(where.begin.line) + ": " + cause);
  }

  toml::table load() const {
    if (access(path_.c_str(), R_OK) != 0 || fs::is_directory(path_)) {
      throw Located("cannot read " + path_ + ": " +
                    std::strerror(fs::is_directory(path_) ? EISDIR : errno));
    }
    std::string content(kMaxFileBytes + 1, '\0');
    content.resize(std::ifstream(path_).read(content.data(), std::ssize(content)).gcount());
    if (content.size() > kMaxFileBytes) {
      throw Located(path_ + " is over 16 MiB, which is the limit of a config file");
    }
    if (content.find('\0') != std::string::npos) {
      throw Located(path_ + ", line 1: the file is UTF-16 or not text at all. Save it as UTF-8.");
    }
    if (const size_t line = line_of_deep_key(content)) {
      throw Located(path_ + ", line " + std::to_string(line) + ": a key has more than " +
                    std::to_string(kMaxKeyParts) + " dotted parts");
    }
    try {
      return toml::parse(content);
    } catch (const toml::parse_error& error) {
      std::istringstream lines(content);
      std::string line;
      for (uint32_t i = 0; i < error.source().begin.line; ++i) std::getline(lines, line);
      fail(error.source(),
           std::string(error.description()) + "\n    " +
               shortened(line.substr(0, line.find('\r'))) +
               "\nThe file is TOML in UTF-8. Texts, sizes and durations go in straight quotes, "
               "as in max_worker_memory = \"2GB\".");
    }
  }

  void read(const toml::table& table, const std::string& place,
            const std::map<std::string, Setter>& setters) const {
    for (const auto& [key, node] : table) {
      const std::string name = shortened(std::string(key.str()));
      const auto setter = setters.find(name);
      if (setter == setters.end())
        fail(key.source(), "unknown key '" + name + "' " + place + ". " + hint(name, setters));
      try {
        setter->second(node);
      } catch (const Located&) {
        throw;
      } catch (const std::invalid_argument& error) {
        fail(key.source(), name + ": " + error.what());
      }
    }
  }

  static std::string hint(const std::string& name, const std::map<std::string, Setter>& setters) {
    if (name == "step_timeout" || name == "on_failure" || name == "autoreset_mode") {
      return "It belongs to a trainer: pass it to attach().";
    }
    const auto distance = [&](const auto& entry) { return edit_distance(name, entry.first); };
    const auto nearest = std::ranges::min_element(setters, {}, distance);
    if (distance(*nearest) <= 2) return "Did you mean '" + nearest->first + "'?";
    std::string keys;
    for (const auto& entry : setters) keys += (keys.empty() ? "" : ", ") + entry.first;
    return "The keys here are: " + keys + ".";
  }

  // Resolves a path against the config file's folder, so that it does not matter where the daemon
  // starts.
  std::string path_of(const std::string& text) const {
    const char* home = std::getenv("HOME");
    if (text.starts_with("~/") && home != nullptr) return home + text.substr(1);
    return (fs::absolute(path_).parent_path() / text).lexically_normal();
  }

  void read_server(const toml::table& table) {
    ServerOptions& server = config_.server;
    read(table, "in [server]",
         {{"socket", [&](const toml::node& node) { config_.socket = path_of(text_of(node)); }},
          {"log_file", [&](const toml::node& node) { config_.log_file = path_of(text_of(node)); }},
          {"log_level",
           [&](const toml::node& node) {
             config_.log_level = one_of(node, {"debug", "info", "warn", "error", "off"}).first;
           }},
          {"max_pools", [&](const toml::node& node) { server.max_pools = count_of(node); }},
          {"max_connections",
           [&](const toml::node& node) { server.max_connections = count_of(node); }},
          {"idle_timeout", [&](const toml::node& node) {
             server.idle_timeout = from_seconds(parse_seconds(quantity_of(node)));
           }}});
  }

  static std::pair<std::string, size_t> one_of(const toml::node& node,
                                               const std::vector<std::string>& choices) {
    std::string text = text_of(node);
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
    const auto found = std::ranges::find(choices, text);
    if (found != choices.end()) return {text, found - choices.begin()};
    std::string all;
    for (const std::string& choice : choices) all += (all.empty() ? "\"" : ", \"") + choice + "\"";
    throw std::invalid_argument("must be one of " + all);
  }

  void read_pool(const std::string& name, const toml::node& source) {
    if (!source.is_table() || name.empty())
      fail(source.source(), "each pool needs a name and a table of its own: [pools.NAME]");
    if (name.size() > kMaxNameBytes) fail(source.source(), "a pool's name has at most 128 bytes");
    PoolConfig& pool = config_.pools.emplace_back();
    control::CreateT& request = pool.request;
    request.name = name;
    std::string id;
    std::string python;
    Value kwargs = Value::dict();
    std::vector<Value> own;
    read(*source.as_table(), "in [pools." + name + "]",
         {{"env", [&](const toml::node& node) { id = text_of(node); }},
          {"python",
           [&](const toml::node& node) {
             const std::string beside = path_of(text_of(node));
             std::error_code failure;
             const bool is_a_path = text_of(node).find('/') != std::string::npos ||
                                    std::filesystem::exists(beside + "/bin/python", failure);
             python = is_a_path ? beside : text_of(node);
             if (std::filesystem::is_directory(python, failure)) python += "/bin/python";
           }},
          {"num_envs", [&](const toml::node& node) { request.num_envs = count_of(node); }},
          {"workers", [&](const toml::node& node) { request.workers = count_of(node); }},
          {"backend",
           [&](const toml::node& node) {
             request.backend =
                 static_cast<control::Backend>(one_of(node, {"auto", "native", "python"}).second);
           }},
          {"max_worker_memory",
           [&](const toml::node& node) {
             request.max_worker_memory = parse_bytes(quantity_of(node));
             if (request.max_worker_memory < 1U << 20)
               throw std::invalid_argument(
                   R"(is under 1 MiB. A bare number is bytes; give a unit, as in "2GB".)");
           }},
          {"idle_timeout",
           [&](const toml::node& node) {
             pool.idle_timeout = from_seconds(parse_seconds(quantity_of(node)));
           }},
          {"per_env_kwargs",
           [&](const toml::node& node) {
             if (!node.is_array_of_tables())
               throw std::invalid_argument(
                   "must be a list of tables, as in [{ g = 9.8 }, { g = 1.6 }]");
             own = value_of(node).items();
           }},
          {"kwargs", [&](const toml::node& node) { kwargs = value_of(table_of(node)); }}});
    if (id.empty() || request.num_envs == 0) {
      fail(source.source(), "[pools." + name + "] needs " +
                                (id.empty() ? "an env, as in env = \"CartPole-v1\"" : "num_envs"));
    }
    // As PYTHON in envring._shared.foreign.envs.
    if (!python.empty()) kwargs.set("envring.python", Value::text(python));
    pool.needs_python = !python.empty() || request.backend == control::Backend::Python;
    try {
      if (!own.empty()) kwargs = kwargs_for_each(kwargs, own, request.num_envs);
    } catch (const std::invalid_argument& error) {
      fail(source.as_table()->get("per_env_kwargs")->source(), error.what());
    }
    request.use_python = !is_plugin_path(id);
    const bool has_a_path =
        !request.use_python || (!python.empty() && id.find(".py:") != std::string::npos);
    set_recipe(request, has_a_path ? path_of(id) : id, kwargs);
  }

  std::string path_;
  Config config_;
};

}  // namespace

Config read_config(const std::string& path) { return Parser(path).parse(); }

std::string Config::describe() const {
  const auto expiry = [](Nanos timeout) {
    std::ostringstream text;
    if (timeout != kNever) text << ", idle_timeout=" << to_seconds(timeout) << "s";
    return text.str();
  };
  std::string text = "server: socket=" + socket + ", log_level=" + log_level +
                     (log_file.empty() ? "" : ", log_file=" + log_file) +
                     ", max_pools=" + std::to_string(server.max_pools) +
                     ", max_connections=" + std::to_string(server.max_connections) +
                     expiry(server.idle_timeout) + "\n";
  for (const PoolConfig& pool : pools) {
    text += "pool " + pool.request.name + ": " + pool.request.settings + expiry(pool.idle_timeout) +
            "\n";
  }
  return text;
}

}  // namespace envring::server
