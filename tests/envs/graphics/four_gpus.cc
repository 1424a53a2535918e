// Stands in for libEGL with four GPUs, whose order is not CUDA's. Each is Mesa's device underneath.
//
// With RENUMBERS set, it shows only the devices of CUDA_VISIBLE_DEVICES, numbered from zero.
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::array<char, 4> gpus = {'2', '0', '3', '1'};  // each device's number in CUDA

template <class Function>
Function* from_mesa(const char* name) {
  auto* find = reinterpret_cast<void* (*)(const char*)>(dlsym(RTLD_NEXT, "eglGetProcAddress"));
  return reinterpret_cast<Function*>(find(name));
}

unsigned query_devices(int most, void** devices, int* count) {
  for (*count = 0; *count < 4 && *count < most; ++*count) devices[*count] = &gpus.at(*count);
  return 1;
}

unsigned query_attribute(const char* gpu, int /*name*/, intptr_t* number) {
  *number = *gpu - '0';
  if (std::getenv("RENUMBERS") == nullptr) return 1;
  const size_t place = std::string_view(std::getenv("CUDA_VISIBLE_DEVICES")).find(*gpu);
  *number = static_cast<intptr_t>(place / 2);
  return place != std::string_view::npos ? 1 : 0;
}

void* get_display(unsigned platform, const char* gpu, const int* attributes) {
  setenv("DRAWS_ON", std::string(1, *gpu).c_str(), 1);
  void* device = nullptr;
  int count = 0;
  from_mesa<decltype(query_devices)>("eglQueryDevicesEXT")(1, &device, &count);
  return from_mesa<void*(unsigned, void*, const int*)>("eglGetPlatformDisplayEXT")(platform, device,
                                                                                   attributes);
}

}  // namespace

extern "C" void* eglGetProcAddress(const char* name) {  // NOLINT(*-identifier-naming)
  const std::string_view wanted = name;
  if (wanted == "eglQueryDevicesEXT") return reinterpret_cast<void*>(query_devices);
  if (wanted == "eglQueryDeviceAttribEXT") return reinterpret_cast<void*>(query_attribute);
  if (wanted == "eglGetPlatformDisplayEXT") return reinterpret_cast<void*>(get_display);
  return from_mesa<void>(name);
}
