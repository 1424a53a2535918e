#include "envs/mujoco/model.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include <boost/crc.hpp>

#include "envs/mujoco/loan.h"
#include "shared/fd.h"

namespace envring::envs {
namespace {

std::shared_ptr<const Model> from_twin(const env::Fields& kwargs, const envring_field& compiled) {
  const Library& library = Library::take_over(std::string(kwargs.text("mujoco.library", "")));
  const Table table = Table::from_kwargs(kwargs);
  // Load through a file, since older releases cannot load from memory.
  const Fd file = make_memfd("envring-model");
  write_at(file.get(), 0, {static_cast<const char*>(compiled.data), compiled.count});
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  void* raw = nullptr;
  Library::guarded(nullptr, [&] { raw = library.load_model(path.c_str(), nullptr); });
  if (raw == nullptr) throw std::runtime_error("MuJoCo cannot load the Python env's model");
  auto model = std::make_shared<Model>(library, raw, table);
  model->checksum = static_cast<uint32_t>(kwargs.number("mujoco.checksum", 0));
  return model;
}

// Finds the file as Gymnasium does.
std::shared_ptr<const Model> from_xml(std::string path) {
  const Library& library = Library::take_over(Table::bundled_file("libmujoco.so"));
  const char* home = std::getenv("HOME");
  if (path.starts_with("~/") && home != nullptr) path.replace(0, 1, home);
  if (!path.starts_with('.') && !path.starts_with('/')) path = Table::bundled_file(path);
  std::array<char, 1024> error{};
  void* raw = library.load_xml(path.c_str(), nullptr, error.data(), error.size());
  if (raw == nullptr) throw std::invalid_argument("cannot load " + path + ": " + error.data());
  auto model = std::make_shared<Model>(library, raw, Table::from_headers(raw));
  Table::clear_frame_size(raw);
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
  if (const Loan* loan = Loan::in(kwargs)) {
    const Library& library = Library::load(std::string(kwargs.text("mujoco.library", "")));
    return std::make_shared<Model>(library, loan->model, Table::from_kwargs(kwargs), Loan::keep);
  }
  // Of the envs that have the same digest, only the first gets the model in its kwargs.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static std::map<std::pair<std::string, std::string>, std::weak_ptr<const Model>> loaded;
  const envring_field* compiled = kwargs.find("mujoco.model");
  const std::string digest(kwargs.text("mujoco.digest", ""));
  const std::string file(kwargs.text("xml_file", default_file));
  std::weak_ptr<const Model>& entry = loaded[{digest, digest.empty() ? file : ""}];
  std::shared_ptr<const Model> model = entry.lock();
  if (!model && !digest.empty() && compiled == nullptr) {
    throw std::runtime_error("the Python env's MuJoCo model was not sent");
  }
  if (!model) entry = model = compiled != nullptr ? from_twin(kwargs, *compiled) : from_xml(file);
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
  auto copy = std::make_shared<Model>(library, raw_copy, table);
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
