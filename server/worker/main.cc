// envring-worker: a native worker, or with --template the parent of one. A server starts both.
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>

#include "server/worker/last_words.h"
#include "server/worker/native/native_envs.h"
#include "server/worker/template.h"
#include "server/worker/worker.h"
#include "shared/system/job_signals.h"
#include "shared/system/process.h"

int main(int argc, char** argv) {
  using namespace envring;  // NOLINT(google-build-using-namespace)
  constexpr int kLastWords = kFirstInheritedFd + 1;
  const bool is_template = argc > 1 && std::string_view(argv[1]) == "--template";
  try {
    if (is_template) {
      shield();
      worker::TemplateOptions options;
      options.native_command = {beside_this_program("envring-worker")};
      worker::run_template(Fd(kFirstInheritedFd), options);
    } else {
      shield();
      worker::install_last_words(kLastWords);
      worker::NativeEnvs envs;
      worker::run_worker(Fd(kFirstInheritedFd), envs);
    }
  } catch (const std::exception& error) {
    dprintf(argc > 1 ? 2 : kLastWords, "envring-worker: %s\n", error.what());
    return 1;
  }
  return 0;
}
