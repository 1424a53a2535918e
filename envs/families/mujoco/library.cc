#include "envs/families/mujoco/library.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string_view>

namespace envring::envs {
namespace {

template <class Pointer>
void resolve(void* handle, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(handle, name));
  if (pointer == nullptr) throw std::runtime_error(std::string("this MuJoCo lacks ") + name);
}

// Warnings that differ only in their numbers count as one.
bool is_first_of_its_kind(std::string_view message) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> seen;
  const std::string_view kind = message.substr(0, message.find_first_of("0123456789"));
  const std::scoped_lock lock(mutex);
  return !seen.contains(kind) && seen.emplace(kind).second;
}

}  // namespace

thread_local Library::Guard* Library::Guard::current = nullptr;

// NOLINTNEXTLINE(*-member-init): setjmp() fills `escape`
Library::Guard::Guard(const env::Io* current_io) : io(current_io) { current = this; }
Library::Guard::~Guard() { current = nullptr; }

std::string& Library::Guard::last_error() {
  thread_local std::string message;
  return message;
}

void Library::Guard::on_error(const char* message) {
  last_error() = std::string("MuJoCo: ") + message;
  if (current != nullptr) std::longjmp(current->escape, 1);  // NOLINT(*-err52-cpp,*-setjmp-longjmp)
  std::fprintf(stderr, "envring: %s\n", last_error().c_str());
  std::abort();
}

void Library::Guard::on_warning(const char* message) {
  if (!is_first_of_its_kind(message)) return;
  const std::string text = std::string("MuJoCo: ") + message;
  if (current != nullptr && current->io != nullptr) return current->io->warn(text.c_str());
  std::fprintf(stderr, "envring: %s\n", text.c_str());
}

const Library& Library::load(const std::string& path) {
  static const Library instance = [&] {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (handle == nullptr)
      throw std::runtime_error(std::string("MuJoCo cannot be loaded: ") + dlerror());
    Library library{};
    resolve(handle, "mj_versionString", library.version);
    resolve(handle, "mj_loadXML", library.load_xml);
    resolve(handle, "mj_saveModel", library.save_model);
    resolve(handle, "mj_sizeModel", library.size_of_model);
    resolve(handle, "mj_copyModel", library.copy_model);
    resolve(handle, "mj_deleteModel", library.delete_model);
    resolve(handle, "mj_name2id", library.name_to_id);
    resolve(handle, "mj_makeData", library.make_data);
    resolve(handle, "mj_deleteData", library.delete_data);
    resolve(handle, "mj_resetData", library.reset_data);
    resolve(handle, "mj_setConst", library.set_constants);
    resolve(handle, "mj_forward", library.forward);
    resolve(handle, "mj_step", library.step);
    resolve(handle, "mj_rnePostConstraint", library.contact_forces);
    resolve(handle, "mjcb_time", library.clock);
    resolve(handle, "mju_user_error", library.error_handler);
    resolve(handle, "mju_user_warning", library.warning_handler);
    return library;
  }();
  return instance;
}

// By default MuJoCo exits on an error, and writes MUJOCO_LOG.TXT.
const Library& Library::take_over(const std::string& path) {
  const Library& library = load(path);
  *library.error_handler = Guard::on_error;
  *library.warning_handler = Guard::on_warning;
  if (*library.clock != nullptr) *library.clock = stopped_clock;
  return library;
}

}  // namespace envring::envs
