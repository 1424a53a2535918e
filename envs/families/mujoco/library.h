// libmujoco, loaded at run time. Its structs are opaque here: see offsets.h.
#pragma once

#include <csetjmp>
#include <stdexcept>
#include <string>

#include "envring/env.hpp"

namespace envring::envs {

struct Library {
  // A process uses one MuJoCo, so only the first call's path counts.
  static const Library& load(const std::string& path);
  // load(), for a worker that calls mj_step() itself. It takes the handlers that guarded() needs,
  // and stops the clock. Calls through Python's binding keep their own handler of errors.
  static const Library& take_over(const std::string& path);

  // Runs `body`, which calls MuJoCo and owns nothing. MuJoCo's errors become exceptions, and its
  // warnings go to `io`, if there is one, once each.
  template <class Body>
  static void guarded(const env::Io* io, const Body& body) {
    Guard guard(io);
    // NOLINTNEXTLINE(*-err52-cpp,*-setjmp-longjmp): an exception need not survive MuJoCo's C frames
    if (setjmp(guard.escape) != 0) throw std::runtime_error(Guard::last_error());
    body();
  }

  // Stands in for the clock that Python's binding installs for mjData.timer, which takes a fifth of
  // a small model's step. It is a function and not null, since another thread may be about to call
  // it.
  static double stopped_clock() { return 0; }

  const char* (*version)();
  void* (*load_xml)(const char* path, const void* vfs, char* error, int error_size);
  void (*save_model)(const void* model, const char* path, void* buffer, int size);
  int (*size_of_model)(const void* model);
  void* (*copy_model)(void* destination, const void* source);
  void (*delete_model)(void* model);
  int (*name_to_id)(const void* model, int type, const char* name);
  void* (*make_data)(const void* model);
  void (*delete_data)(void* data);
  void (*reset_data)(const void* model, void* data);
  void (*set_constants)(void* model, void* data);
  void (*forward)(const void* model, void* data);
  void (*step)(const void* model, void* data);
  void (*contact_forces)(const void* model, void* data);
  double (**clock)();
  void (**error_handler)(const char*);
  void (**warning_handler)(const char*);

 private:
  struct Guard {
    explicit Guard(const env::Io* current_io);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

    static std::string& last_error();
    static void on_error(const char* message);
    static void on_warning(const char* message);

    static thread_local Guard* current;
    const env::Io* io;
    std::jmp_buf escape;
  };
};

}  // namespace envring::envs
