#include "envs/families/mujoco/model.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include <boost/crc.hpp>

#include "envs/families/mujoco/loan.h"

namespace envring::envs {
namespace {

std::shared_ptr<const Model> from_loan(const env::Fields& kwargs, void* raw) {
  const std::string path(kwargs.text("mujoco.library", ""));
  const Library& library =
      kwargs.flag("mujoco.in_threads", false) ? Library::take_over(path) : Library::load(path);
  auto model = std::make_shared<Model>(library, raw, Offsets::from_kwargs(kwargs), leave_to_lender);
  if (kwargs.find("mujoco.checksum") != nullptr) {
    model->checksum = static_cast<uint32_t>(kwargs.number("mujoco.checksum", 0));
  }
  return model;
}

// Finds the file as Gymnasium does.
std::shared_ptr<const Model> from_xml(std::string path) {
  const Library& library = Library::take_over(Offsets::bundled_file("libmujoco.so"));
  const char* home = std::getenv("HOME");
  if (path.starts_with("~/") && home != nullptr) path.replace(0, 1, home);
  if (!path.starts_with('.') && !path.starts_with('/')) path = Offsets::bundled_file(path);
  std::array<char, 1024> error{};
  void* raw = library.load_xml(path.c_str(), nullptr, error.data(), error.size());
  if (raw == nullptr) throw std::invalid_argument("cannot load " + path + ": " + error.data());
  auto model = std::make_shared<Model>(library, raw, Offsets::from_headers(raw));
  Offsets::clear_frame_size(raw);
  const int size = library.size_of_model(raw);
  std::string compiled(size, '\0');
  library.save_model(raw, nullptr, compiled.data(), size);
  boost::crc_32_type crc;
  crc.process_bytes(compiled.data(), compiled.size());
  model->checksum = crc.checksum();
  return model;
}

}  // namespace

std::shared_ptr<const Model> Model::get(const env::Fields& kwargs, const char* default_file) {
  void* raw = lent(kwargs, "mujoco.model");
  const std::string file(kwargs.text("xml_file", default_file));
  if (raw != nullptr && lent(kwargs, "mujoco.data") != nullptr) return from_loan(kwargs, raw);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static std::map<std::pair<void*, std::string>, std::weak_ptr<const Model>> loaded;
  std::weak_ptr<const Model>& entry = loaded[{raw, file}];
  std::shared_ptr<const Model> model = entry.lock();
  if (!model) entry = model = raw != nullptr ? from_loan(kwargs, raw) : from_xml(file);
  return model;
}

Model::Physics Model::physics() const {
  const auto copy = [](std::span<double> values) {
    return std::vector(values.begin(), values.end());
  };
  return {copy(body_mass()), copy(body_inertia()), copy(geom_friction()), copy(gravity())};
}

std::shared_ptr<const Model> Model::with(const Physics& values, void* scratch) const {
  void* raw_copy = nullptr;
  Library::guarded(nullptr, [&] { raw_copy = library.copy_model(nullptr, raw()); });
  if (raw_copy == nullptr) throw std::runtime_error("MuJoCo cannot copy the model");
  auto copy = std::make_shared<Model>(library, raw_copy, offsets);
  std::ranges::copy(values.mass, copy->body_mass().begin());
  std::ranges::copy(values.inertia, copy->body_inertia().begin());
  std::ranges::copy(values.friction, copy->geom_friction().begin());
  std::ranges::copy(values.gravity, copy->gravity().begin());
  if (!std::ranges::equal(values.mass, body_mass()) ||
      !std::ranges::equal(values.inertia, body_inertia())) {
    Library::guarded(nullptr, [&] {
      library.reset_data(raw_copy, scratch);
      library.set_constants(raw_copy, scratch);
    });
  }
  return copy;
}

}  // namespace envring::envs
