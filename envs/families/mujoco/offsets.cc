#include "envs/families/mujoco/offsets.h"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

#ifdef ENVRING_MUJOCO_HEADERS
#include <mujoco/mujoco.h>
#endif

namespace envring::envs {

Offsets Offsets::from_kwargs(const env::Fields& kwargs) {
  const auto place = [&](const char* name) {
    if (kwargs.find(name) == nullptr)
      throw std::runtime_error(std::string("the description of the installed MuJoCo lacks ") +
                               name);
    const std::vector<double> pair = kwargs.numbers(name, {0, 0});
    return Place{static_cast<size_t>(pair[0]), static_cast<size_t>(pair[1])};
  };
  Offsets offsets;
#define ENVRING_READ(name, ...) offsets.name = place("mujoco." #name);
  ENVRING_MJ_DATA(ENVRING_READ)
  ENVRING_MJ_MODEL(ENVRING_READ)
  ENVRING_READ(time)
  ENVRING_READ(timestep)
  ENVRING_READ(gravity)
#undef ENVRING_READ
  offsets.body_type = static_cast<int>(kwargs.number("mujoco.body_type", 0));
  return offsets;
}

#ifdef ENVRING_MUJOCO_HEADERS

Offsets Offsets::from_headers(const void* model) {
  const auto& sizes = *static_cast<const mjModel*>(model);
  Offsets offsets;
#define ENVRING_IN(Struct, name, rows, columns) \
  offsets.name = {offsetof(Struct, name), static_cast<size_t>(sizes.rows) * (columns)};
#define ENVRING_IN_DATA(...) ENVRING_IN(mjData, __VA_ARGS__)
#define ENVRING_IN_MODEL(...) ENVRING_IN(mjModel, __VA_ARGS__)
  ENVRING_MJ_DATA(ENVRING_IN_DATA)
  ENVRING_MJ_MODEL(ENVRING_IN_MODEL)
  offsets.time = {offsetof(mjData, time), 1};
  offsets.timestep = {offsetof(mjModel, opt.timestep), 1};
  offsets.gravity = {offsetof(mjModel, opt.gravity), 3};
  offsets.body_type = mjOBJ_BODY;
  return offsets;
}

void Offsets::clear_frame_size(void* model) {
  auto& view = static_cast<mjModel*>(model)->vis.global;
  view.offwidth = view.offheight = 0;
}

std::string Offsets::bundled_file(const std::string& name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&envring_get_plugin), &self);
  return std::filesystem::path(self.dli_fname).parent_path() / "mujoco" / name;
}

#else

Offsets Offsets::from_headers(const void* /*model*/) {
  throw std::runtime_error(
      "this envring was built without MuJoCo's headers, so its MuJoCo envs need Python. Make the "
      "pool from Python, or use a C++ install.");
}

void Offsets::clear_frame_size(void* model) { from_headers(model); }

std::string Offsets::bundled_file(const std::string& name) {
  from_headers(nullptr);
  return name;
}

#endif

}  // namespace envring::envs
