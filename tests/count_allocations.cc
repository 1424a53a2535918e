// Preloaded into a process and its children, this counts their heap allocations in one shared word:
// the first of the file that ALLOCATION_COUNTER names. Servers are left out, since they sample
// statistics on a timer and are not on the step path.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's own entry points
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* pointer, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace {

std::atomic<uint64_t>* counter = nullptr;

__attribute__((constructor)) void attach(int argc, char** argv) {
  const char* path = std::getenv("ALLOCATION_COUNTER");
  const bool is_template = argc > 1 && std::strcmp(argv[1], "--template") == 0;
  if (path == nullptr || is_template || std::strstr(argv[0], "envring-server") != nullptr) return;
  counter = static_cast<std::atomic<uint64_t>*>(
      mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0));
}

void* counted(void* pointer) {
  if (counter != nullptr) ++*counter;
  return pointer;
}

}  // namespace

extern "C" {
void* malloc(size_t size) noexcept { return counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) noexcept { return counted(__libc_calloc(count, size)); }
void* realloc(void* pointer, size_t size) noexcept {
  return counted(__libc_realloc(pointer, size));
}
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return counted(__libc_memalign(alignment, size));
}
int posix_memalign(void** out, size_t alignment, size_t size) noexcept {
  *out = counted(__libc_memalign(alignment, size));
  return *out != nullptr ? 0 : ENOMEM;
}
}
