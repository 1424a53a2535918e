#include "shared/values/recipe.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "shared/system/fd.h"

namespace envring {
namespace {

std::string joined(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return text;
}

std::string hash_of(const std::string& bytes) {
  return "#" + std::to_string(std::hash<std::string>()(bytes));
}

}  // namespace

std::string canonical(const Value& value) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < value.element_count() && value.type() != ENVRING_FLOAT16; ++i) {
    std::array<char, 32> digits{};
    parts.emplace_back(digits.data(),
                       std::to_chars(digits.begin(), digits.end(), value.number(i)).ptr);
  }
  switch (value.kind()) {
    case Kind::kNone:
      return "None";
    case Kind::kScalar:
      return joined(parts);
    case Kind::kText:
      return value.data();
    case Kind::kBytes:
    case Kind::kPickle:
      return hash_of(value.data());
    case Kind::kDict:
      for (size_t i = 0; i < value.items().size(); i += 2) {
        parts.push_back(canonical(value.at(i)) + "=" + canonical(value.at(i + 1)));
      }
      std::ranges::sort(parts);
      return "(" + joined(parts) + ")";
    default:
      for (const Value& item : value.items()) parts.push_back(canonical(item));
      return "[" + joined(parts) + "]";
  }
}

bool is_plugin_path(const std::string& id) {
  return id.ends_with(".so") || id.find(".so:") != std::string::npos;
}

void set_settings(control::CreateT& request, const std::string& what) {
  constexpr std::array kBackends = {"auto", "native", "python"};
  request.settings =
      std::to_string(request.num_envs) + " x " + what +
      ", backend=" + kBackends.at(static_cast<size_t>(request.backend)) +
      ", workers=" + (request.workers == 0 ? "auto" : std::to_string(request.workers));
  if (request.max_worker_memory != 0) {
    request.settings += ", max_worker_memory=" + std::to_string(request.max_worker_memory);
  }
}

Value kwargs_for_each(const Value& shared, const std::vector<Value>& own, uint32_t num_envs) {
  if (own.size() != num_envs) {
    throw std::invalid_argument("per_env_kwargs must have an entry for each of the " +
                                std::to_string(num_envs) + " envs, and it has " +
                                std::to_string(own.size()));
  }
  Value all = Value::list();
  for (const Value& entry : own) {
    Value merged = shared;
    for (size_t i = 0; i < entry.items().size(); i += 2)
      merged.set(entry.at(i).data(), entry.at(i + 1));
    all.append(std::move(merged));
  }
  return all;
}

void set_recipe(control::CreateT& request, const std::string& id, const Value& kwargs) {
  // A plug-in's path is made absolute, since the worker may run in another directory.
  const std::string full =
      is_plugin_path(id) ? std::filesystem::absolute(id).lexically_normal().string() : id;
  request.label = id;
  request.recipe =
      Value::dict().set("id", Value::text(full)).set("kwargs", kwargs).encode_for_message();
  // A named pool must not be taken for one of a plug-in that has since been built again.
  const std::string library = is_plugin_path(id) && !request.name.empty()
                                  ? read_file(full.substr(0, full.rfind(".so") + 3))
                                  : "";
  const std::string build = library.empty() ? "" : " of build " + hash_of(library);
  set_settings(request, full + canonical(kwargs) + build);
}

}  // namespace envring
